//! What it costs to follow lingering boards on a machine with many processes.

use std::fs;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use common::status::State;

use super::timing::{Target, as_user, compare, row};
use super::{WATCHED, daemon};
use crate::daemon::until;

const OWNERS: u32 = 8;
const FIRST_OWNER: u32 = 2001;
const PROCESSES: u32 = 2700;
/// The first looks come quickly. By this time they have slowed down as far as they will.
const SLOWING_DOWN: Duration = Duration::from_secs(45);

/// Each owner locks a board from a terminal, and leaves a `sleep` behind. A third of the machine's other
/// processes are the owners', and the rest are root's, which cost more to look at than other users'.
pub fn cost() {
    let daemon = daemon("lingering");
    let sleep = || Command::new("sleep").arg("3600").spawn().unwrap();
    let user =
        |number: u32| if number.is_multiple_of(3) { FIRST_OWNER + number % OWNERS } else { 0 };
    let mut others: Vec<Child> =
        (0..PROCESSES).map(|number| as_user(user(number), sleep)).collect();
    for board in 0..OWNERS {
        let script = format!(
            "echo 1 > /run/lingering/gpus/{board}/lock; sleep 3600 & echo $! > /tmp/left.{board}"
        );
        let mut terminal = Command::new("setsid");
        terminal.args(["--wait", "sh", "-c", &script]);
        assert!(as_user(FIRST_OWNER + board, || terminal.status().unwrap()).success());
    }
    let states = || daemon.status().boards.into_iter().map(|board| board.state);
    std::thread::sleep(SLOWING_DOWN);
    let percent = daemon.percent_of_core(2 * WATCHED);
    assert!(states().all(|state| state == State::Lingering));

    let mut slowest = Duration::ZERO;
    for board in 0..OWNERS {
        let left = fs::read_to_string(format!("/tmp/left.{board}")).unwrap();
        crate::daemon::signal(left.trim().parse().unwrap(), nix::sys::signal::Signal::SIGKILL);
        let killed = Instant::now();
        until("the board is free", || states().nth(board as usize) == Some(State::Free));
        slowest = slowest.max(killed.elapsed());
    }
    others.iter_mut().for_each(|process| drop(process.kill().and_then(|()| process.wait())));

    let work = "Their use of a core, with 8 lingering owners among 2,700 processes";
    row(work, format!("{percent:.2}%"), "2%".into(), percent / 2.0, Target::AtMost(1.0));
    let work = "There, from the exit of an owner's last process until the board is free, at worst";
    compare(work, slowest, "two seconds", Duration::from_secs(2), Target::AtMost(1.0));
}
