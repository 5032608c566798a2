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

/// Half are jobs, piled on every board but the last, and half wait for another user's board.
/// Each is a real process. The login takes the last board.
fn login_among(name: &str, boards: u32, users: u32, entries: u32) -> Duration {
    let daemon = Daemon::start(name, &boards.to_string(), |_| {});
    let mut processes = Vec::new();
    for (shift, options) in [(0, "--least-used"), (1, "--quiet")] {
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
    // Waiters say their piece once, and then only wake now and then.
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

/// The flood takes processor time from the login too, as any busy program would.
pub fn flood() {
    let daemon = daemon("flood");
    let beside = |script: &[&str]| {
        let mut command = Command::new("python3");
        command.args(script).stdout(Stdio::piped());
        let mut other = as_user(FIRST_USER, || command.spawn().unwrap());
        BufReader::new(other.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let [time] = medians(LOGINS, [&mut || login_time("flood")]);
        assert!(other.try_wait().unwrap().is_none(), "{script:?} has ended");
        end(vec![other]);
        time
    };
    let spinning = beside(&["-uc", "print()\nwhile True: pass"]);
    let flooded = beside(&[
        "/run/world/extra/greedy.py",
        "flood",
        "/run/flood/state/socket",
        "/run/flood/gpus",
    ]);
    assert_logins(&daemon, 2 * LOGINS);
    compare(
        "A login while a user floods the daemon",
        flooded,
        "while they spin a core",
        spinning,
        Target::AtMost(2.0),
    );
}
