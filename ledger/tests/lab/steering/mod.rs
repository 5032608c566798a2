//! Programs that start CUDA.

mod idle;
mod names;

use std::time::Duration;

use common::Uid;
use common::steering::{Boards, Steer, names};
use ledger::*;

use crate::server::*;

impl Server {
    /// Returns a program below the process `parent`. Its variable is `named` by hand, or else unset.
    pub fn starter(&self, user: Uid, pid: u32, parent: u32, named: Option<&str>) -> Starter {
        let asked = Steer {
            token: pid.into(),
            names: named.map(|value| names(value.as_bytes())),
            is_ours: named.is_none(),
            ..Steer::default()
        };
        let shell = Shell { user, audit: Some(parent), ancestors: vec![parent], terminal: None };
        let size = self.ledger.policy().shares.login;
        Starter {
            process: process(pid),
            name: "train".into(),
            shell,
            jobs: Vec::new(),
            size,
            asked,
        }
    }

    pub fn steer(&mut self, starter: &Starter) -> Option<Boards> {
        let deadline = self.clock.now + HAND_OVER_TIMEOUT;
        self.ledger.set_library(Some("library".into()));
        self.watched.insert(starter.process);
        for _ in 0..100 {
            match self.command(|ledger| ledger.steer(starter, deadline)).ok()? {
                Steering::Untouched => return None,
                Steering::Done(course) => return Some(self.view().steered(starter, &course)),
                Steering::Grant(proposal) => drop(self.commit(proposal, None)),
                Steering::AskAgain => {
                    self.move_clock(Duration::from_millis(500));
                    self.sample_all();
                }
            }
        }
        panic!("the steering does not end");
    }

    pub fn boards_of(&mut self, starter: &Starter) -> Vec<u32> {
        let uuids = self.steer(starter).expect("it is left alone").uuids;
        uuids.iter().map(|uuid| uuid["GPU-".len()..].parse().unwrap()).collect()
    }

    pub fn cuda(&mut self, user: Uid, pid: u32, parent: u32, named: Option<&str>) -> Vec<u32> {
        self.boards_of(&self.starter(user, pid, parent, named))
    }
}
