//! Logins on a machine that is full, on one with a long queue, and on one that a user floods.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::timing::{Target, as_user, compare, medians, row};
use super::{ALICE, WATCHED, assert_logins, daemon, login_time};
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

/// The user who logs in has locked one of 80 boards, and the first waiter has reserved the rest. Each of 25 users waits for
/// every count from 1 to 80, so that no two waiters of one user ask for the same.
pub fn queue() {
    const BOARDS: u32 = 80;
    const USERS: u32 = 25;
    let [busy, idle] =
        ["queue", "no-queue"].map(|name| Daemon::start(name, &BOARDS.to_string(), |_| {}));
    let mut processes = Vec::new();
    let mut submit = |user, count| {
        let mut job = busy.gpulock(&format!("run -q -n {count} -- sleep 3600"));
        processes.push(as_user(FIRST_USER + user, || job.spawn().unwrap()));
    };
    for daemon in [&busy, &idle] {
        assert!(
            as_user(ALICE, || daemon.gpulock("lock -q --for 8h").output().unwrap())
                .status
                .success()
        );
    }
    submit(0, BOARDS);
    until("the boards are reserved", || busy.status().reservation.is_some());
    (0..USERS).for_each(|user| (1..=BOARDS).for_each(|count| submit(user, count)));
    let waiters = processes.len();
    until("all wait", || busy.status().queue.len() == waiters);
    std::thread::sleep(Duration::from_secs(2));

    let (percent, with_child) = (busy.own_percent_of_core(WATCHED), busy.percent_of_core(WATCHED));
    let [ours, beside] =
        medians(LOGINS, [&mut || login_time("queue"), &mut || login_time("no-queue")]);
    [&busy, &idle].iter().for_each(|daemon| assert_logins(daemon, LOGINS + LOGINS / 10));
    assert_eq!(busy.status().queue.len(), waiters);
    assert!(!std::fs::read_to_string(busy.dir.join("log")).unwrap().contains(r#""event":"lost""#));
    end(processes);
    let work = "A login while 25 users wait for 80 different counts of 80 boards";
    compare(work, ours, "with nobody waiting", beside, Target::AtMost(2.0));
    let ours = format!("{percent:.2}% ({with_child:.2}% with its child)");
    row(
        "The daemon's use of a core while they wait",
        ours,
        "2%".into(),
        percent / 2.0,
        Target::AtMost(1.0),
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
