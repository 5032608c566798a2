//! Logins on a machine that is full, and on one that a user floods.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::timing::{Target, as_user, compare, medians};
use super::{assert_logins, daemon, login_time};
use crate::daemon::{Daemon, until};

const LOGINS: usize = 300;
const FIRST_USER: u32 = 2001;

fn end(mut processes: Vec<Child>) {
    processes.iter_mut().for_each(|process| process.kill().unwrap());
    processes.iter_mut().for_each(|process| drop(process.wait()));
}

/// Times a login among `entries` holds and waiters. Half are jobs, piled on every board but the last,
/// and half wait for another user's board. Each is a real process. The login takes the last board.
fn login_among(name: &str, boards: u32, users: u32, entries: u32) -> Duration {
    let daemon = Daemon::start(name, &boards.to_string(), |_| {});
    let mut processes = Vec::new();
    for (shift, options) in [(0, "-q --least-used"), (1, "-q")] {
        for number in 0..entries / 2 {
            let board = number % (boards - 1);
            let mut job = daemon.gpulock(&format!("run {options} --gpu {board} -- sleep 3600"));
            processes.push(as_user(FIRST_USER + (board + shift) % users, || job.spawn().unwrap()));
        }
        until("the machine is full", || {
            let status = daemon.status();
            status.queue.len() + status.boards.iter().map(|board| board.holds.len()).sum::<usize>()
                == processes.len()
        });
    }
    // Waiters print their place once, and then only wake now and then.
    std::thread::sleep(Duration::from_secs(2));
    let [time] = medians(LOGINS, [&mut || login_time(name)]);
    assert_logins(&daemon, LOGINS);
    assert_eq!(daemon.status().queue.len() as u32, entries / 2);
    end(processes);
    time
}

pub fn scale() {
    let (small, large) = (login_among("small", 8, 7, 500), login_among("large", 64, 21, 5000));
    compare(
        "A login with 64 boards and 5,000 holds and waiters",
        large,
        "with 8 and 500",
        small,
        Target::AtMost(2.0),
    );
}

/// A flood takes processor time from a login as any busy program does. So it is set beside logins to
/// a second daemon, which share only the machine with it.
pub fn flood() {
    let (flooded, spared) = (daemon("flooded"), daemon("spared"));
    let mut command = Command::new("python3");
    command
        .args(["/run/world/extra/greedy.py", "flood"])
        .arg(flooded.socket())
        .arg(flooded.dir.join("gpus"));
    let mut greedy = as_user(FIRST_USER, || command.stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(greedy.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let [ours, beside] =
        medians(LOGINS, [&mut || login_time("flooded"), &mut || login_time("spared")]);
    end(vec![greedy]);
    [flooded, spared].iter().for_each(|daemon| assert_logins(daemon, LOGINS));
    compare(
        "A login while another user floods the daemon",
        ours,
        "to a daemon beside it",
        beside,
        Target::AtMost(2.0),
    );
}
