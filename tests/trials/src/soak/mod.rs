//! The fault run. Users' processes do their work and write down what they were told, while the
//! daemon is put through every fault that we can make. `check.py` then judges the records.
//!
//! The seed fixes what each user does and which faults come. How they interleave is up to the machine.

mod booker;
pub mod client;
mod faults;
mod submitter;
mod user;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use faults::Faults;
use nix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::daemon::until;

const BOARDS: u32 = 6;
const MOUNT: &str = "/run/soak/gpus";
const SOCKET: &str = "/run/soak/state/socket";
const RECORDS: &str = "/run/soak/records";
/// The uid of each worker. The first two users work in two places at once.
const USERS: [u32; 9] = [2001, 2001, 2002, 2002, 2003, 2004, 2005, 2006, 2007];

/// These users' logins get shares, as `faults` configures it.
const SHARING_LOGINS: [u32; 2] = [2006, 2007];
/// Shares have one of these sizes in MiB. A board holds three of the first, or two of the second.
const SHARES: [u64; 2] = [3072, 5120];

/// Returns the size of the next request's share, which a third of them have.
fn share(random: &mut Rng) -> Option<u64> {
    SHARES.get(random.usize(..6)).copied()
}

fn now() -> f64 {
    Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_secs_f64()
}

/// Adds one line to the records, with the time. SIGKILL can cut a write short at the end of a page, so
/// the line break comes first.
fn record(what: &str, mut facts: Value) {
    (facts["what"], facts["time"]) = (what.into(), now().into());
    let mut file = File::options().append(true).open(RECORDS).unwrap();
    file.write_all(format!("\n{facts}").as_bytes()).unwrap();
}

pub fn run(seed: u64, operations: u64, kills: u64) {
    let mut random = Rng::with_seed(seed);
    let mut faults = Faults::begin(random.fork());
    File::create(RECORDS).unwrap().set_permissions(fs::Permissions::from_mode(0o666)).unwrap();
    record("plan", json!({"seed": seed, "operations": operations, "kills": kills}));

    let (done, allowed) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
    thread::scope(|scope| {
        for uid in USERS {
            let (mut random, done, allowed) = (random.fork(), &done, &allowed);
            let alone = USERS.iter().filter(|other| **other == uid).count() == 1;
            scope.spawn(move || {
                while done.load(Relaxed) < allowed.load(Relaxed) {
                    user::operate(uid, alone, &mut random);
                    done.fetch_add(1, Relaxed);
                }
            });
        }
        // The last daemon is left alive for a fifth of the run, for its memory to be watched.
        let reach = |count: u64| {
            while done.load(Relaxed) < count {
                thread::sleep(Duration::from_millis(5))
            }
        };
        let last = operations / 5;
        for kill in 1..=kills {
            reach((operations - last) * kill / kills);
            faults.next(true);
        }
        let from = done.load(Relaxed);
        for tenth in 1..=10 {
            faults.next(false);
            reach(from + last * tenth / 10);
            record(
                "memory",
                json!({"kib": crate::daemon::resident(faults.daemon.pid()), "operations": done.load(Relaxed) - from}),
            );
        }
        allowed.store(operations, Relaxed);
    });

    let daemon = &faults.daemon;
    let begun = now();
    let left = || {
        let status = daemon.status();
        let others = status.boards.iter().filter(|board| !status.free.contains(&board.index));
        json!({
            "free": status.free.len(),
            "boards": BOARDS,
            "others": Vec::from_iter(others),
            "waiting": status.queue.len() as u64 + status.submitted.waiting + status.submitted.running,
        })
    };
    until("the machine is quiet", || {
        let left = left();
        (left["free"] == BOARDS && left["waiting"] == 0) || now() > begun + 30.0
    });
    record("after", left());
}
