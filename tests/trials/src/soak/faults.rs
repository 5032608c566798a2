//! What is done to the daemon. Each fault lasts a while, and may have a kill in the middle of it.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use nix::mount::{MsFlags, mount};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::json;

use super::{BOARDS, record};
use crate::daemon::{Daemon, signal};

const SCENARIO: &str = "/run/sim/boards.toml";
const FILLER: &str = "/run/soak/state/filler";
const DATA_FILLER: &str = "/run/soak/data/filler";
/// A limit that goes by group makes every request ask the user database.
const CONFIG: &str = "boards.export = 'uuid'\nlimits.group.lab.boards_per_user = 4\n\
    login.group.user6.share = '3G'\nlogin.group.user7.share = '3G'\n";
const KINDS: [&str; 9] = [
    "stopped",
    "driver killed",
    "driver stopped",
    "board lost",
    "board hung",
    "clock jump",
    "lookups stall",
    "state full",
    "data full",
];

pub struct Faults {
    pub daemon: Daemon,
    random: Rng,
    /// The kinds that have yet to come in this round.
    deck: Vec<&'static str>,
    stops: u32,
}

fn set_boards(trouble: Option<(u32, &str)>) {
    let board = |index| {
        format!("[[board]]\n{}\n", trouble.filter(|(at, _)| *at == index).map_or("", |it| it.1))
    };
    fs::write("/run/sim/new", (0..BOARDS).map(board).collect::<String>()).unwrap();
    fs::rename("/run/sim/new", SCENARIO).unwrap();
}

impl Faults {
    pub fn begin(random: Rng) -> Faults {
        fs::create_dir_all("/run/sim").unwrap();
        for (dir, size) in
            [("/run/soak/state", "size=2m,mode=755"), ("/run/soak/data", "size=128m,mode=755")]
        {
            fs::create_dir_all(dir).unwrap();
            mount(Some("small"), dir, Some("tmpfs"), MsFlags::empty(), Some(size)).unwrap();
        }
        fs::write("/etc/gpulock/config.toml", CONFIG).unwrap();
        set_boards(None);
        let mut cc = Command::new("cc");
        assert!(
            cc.args(["-shared", "-fPIC", "-o/run/sim/faults.so", "/run/world/extra/faults.c"])
                .status()
                .unwrap()
                .success()
        );
        let daemon = Daemon::start("soak", SCENARIO, |command| {
            _ = command.env("LD_PRELOAD", "/run/sim/faults.so")
        });
        Faults { daemon, random, deck: Vec::new(), stops: 0 }
    }

    fn pause(&mut self, longest: u64) {
        thread::sleep(Duration::from_millis(self.random.u64(..=longest)));
    }

    pub fn next(&mut self, with_kill: bool) {
        if self.deck.is_empty() {
            self.deck = KINDS.to_vec();
            self.random.shuffle(&mut self.deck);
        }
        let (kind, board) = (self.deck.pop().unwrap(), self.random.u32(..BOARDS));
        let driver = self.daemon.driver_processes();
        record("fault", json!({"kind": kind}));
        match kind {
            "stopped" => {
                signal(self.daemon.pid(), SIGSTOP);
                // Now and then the daemon is stopped for far longer than a login may wait.
                thread::sleep(Duration::from_secs(if self.stops.is_multiple_of(20) {
                    3
                } else {
                    0
                }));
                self.stops += 1;
            }
            "driver killed" => driver.iter().for_each(|pid| signal(*pid, SIGKILL)),
            "driver stopped" => driver.iter().for_each(|pid| signal(*pid, SIGSTOP)),
            "board lost" => set_boards(Some((board, "lost = true"))),
            "board hung" => set_boards(Some((board, "hang = true"))),
            "clock jump" => {
                let _ = fs::remove_file("/run/sim/clock");
                symlink(
                    self.random.i64(-1_000_000_000..1_000_000_000).to_string(),
                    "/run/sim/clock",
                )
                .unwrap();
            }
            "lookups stall" => fs::write("/run/sim/stall", "").unwrap(),
            "data full" => assert!(fs::write(DATA_FILLER, vec![0; 129 << 20]).is_err()),
            _ => assert!(fs::write(FILLER, vec![1; 4 << 20]).is_err()),
        }
        self.pause(150);
        if with_kill {
            self.daemon.kill();
            record("kill", json!({}));
            self.pause(20);
            self.daemon.start_again();
            self.pause(100);
        }

        set_boards(None);
        let _ = ["/run/sim/stall", FILLER, DATA_FILLER].map(fs::remove_file);
        self.daemon
            .driver_processes()
            .into_iter()
            .chain([self.daemon.pid()])
            .for_each(|pid| signal(pid, SIGCONT));
        record("mended", json!({"kind": kind}));
    }
}
