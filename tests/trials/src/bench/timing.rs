//! Timing things side by side, and printing the result.

use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::{Uid, setresuid};

pub const ALICE: u32 = 1000;
/// This pause follows each run, so that what the run set going in the daemon does not slow the next
/// rival.
const REST: Duration = Duration::from_millis(5);

/// Runs the rivals in turn, and returns each one's median. The first tenth of the rounds only warm up.
pub fn medians<const N: usize>(
    rounds: usize,
    mut rivals: [&mut dyn FnMut() -> Duration; N],
) -> [Duration; N] {
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..rounds + rounds / 10 {
        for (rival, times) in rivals.iter_mut().zip(&mut times) {
            times.push(rival());
            thread::sleep(REST);
        }
    }
    times.map(|mut times| {
        let counted = &mut times[rounds / 10..];
        counted.sort();
        counted[rounds / 2]
    })
}

/// Returns the time from before the command is started until it has exited, which it must do with 0.
pub fn run_time(command: &mut Command) -> Duration {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let begun = Instant::now();
    let status = command.status().unwrap();
    let time = begun.elapsed();
    assert!(status.success(), "{command:?}: {status}");
    time
}

/// Runs `work` as this user. Giving each command its user instead would add the cost of a fork to
/// both sides.
pub fn as_user<T>(uid: u32, work: impl FnOnce() -> T) -> T {
    let (user, root) = (Uid::from_raw(uid), Uid::from_raw(0));
    setresuid(user, user, root).unwrap();
    let outcome = work();
    setresuid(root, root, root).unwrap();
    outcome
}

pub enum Target {
    AtMost(f64),
    Faster(f64),
    None,
}

pub fn row(work: &str, ours: String, beside: String, ratio: f64, target: Target) {
    let (ratio, target, met) = match target {
        Target::None => {
            return println!(
                "| {work} | {ours} | {beside} | {:.0} times faster | none | |",
                1.0 / ratio
            );
        }
        Target::AtMost(most) => (format!("{ratio:.2}"), format!("at most {most}"), ratio <= most),
        Target::Faster(times) => (
            format!("{:.0} times faster", 1.0 / ratio),
            format!("{times} times faster"),
            ratio * times <= 1.0,
        ),
    };
    println!(
        "| {work} | {ours} | {beside} | {ratio} | {target} | {} |",
        if met { "met" } else { "**missed**" }
    );
}

pub fn compare(work: &str, ours: Duration, peer: &str, theirs: Duration, target: Target) {
    row(
        work,
        show(ours),
        format!("{peer}: {}", show(theirs)),
        ours.div_duration_f64(theirs),
        target,
    );
}

pub fn show(time: Duration) -> String {
    match time.as_secs_f64() * 1e6 {
        micros @ ..1e3 => format!("{micros:.0} µs"),
        micros @ ..1e4 => format!("{:.2} ms", micros / 1e3),
        micros => format!("{:.0} ms", micros / 1e3),
    }
}
