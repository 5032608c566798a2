//! The engine in this process, for races that the end-to-end tests cannot bring about at will.

use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use common::status::State;
use ledger::{BoardRequest, Facts, HoldRequest, Request, Sample, Term, Want};

use super::*;
use crate::host::procfs;
use crate::host::watch::Pinned;

fn sample_all(engine: &'static Engine) {
    for uuid in ["GPU-0", "GPU-1"] {
        let sample = Sample { started: clock::now(), ..Sample::default() };
        engine.update(|ledger| ledger.sampled(uuid, sample, Vec::new()));
    }
}

#[test]
fn a_holder_that_exits_while_its_request_is_decided_again_keeps_no_board() {
    let dir = tempfile::tempdir().unwrap();
    let [runtime_dir, data_dir, script_lock_dir] = [(); 3].map(|()| dir.path().to_owned());
    let launch = Launch { runtime_dir, data_dir, script_lock_dir, ..Launch::default() };
    let engine = start(Config::default(), launch).unwrap();
    engine.update(|ledger| {
        ledger.driver_started(None, 2);
        for board in 0..2 {
            ledger
                .identify(board.into(), Facts { uuid: format!("GPU-{board}"), ..Facts::default() });
        }
    });
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let holder = procfs::stat(child.id()).unwrap().id;
    let pinned = Pinned::open(holder).unwrap();
    child.wait().unwrap();
    sample_all(engine);

    // An old script takes board 0 unseen, so the first decision falls through at the last look.
    symlink("/dev/null", dir.path().join("gpu_lock_0")).unwrap();
    let stranger = nix::unistd::geteuid().as_raw() + 1;
    let hold = HoldRequest::new(stranger, Term::Process(holder), clock::now());
    let request = Request { want: Want::Any(BoardRequest::any(1)), hold };
    let boards = requests::acquire_pinned(engine, &request, &[pinned], clock::now());
    assert_eq!(boards.unwrap(), ["GPU-1"]);

    engine.tick();
    sample_all(engine);
    let states: Vec<_> = engine.status().boards.iter().map(|board| board.state).collect();
    assert_eq!(states, [State::Busy, State::Free]);
}
