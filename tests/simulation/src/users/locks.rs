//! Locks and bookings.

use common::protocol::Selectors;
use ledger::{HoldRequest, Releaser, Request, RequestId, Scope, Size, Term};

use crate::daemon::{id, uuid};
use crate::judge::Act;
use crate::lab::Lab;
use crate::machine::{Process, Role, Want, Work};

impl Lab {
    /// This is `gpulock lock --for`, or a write to a board's `lock`.
    pub(super) fn lock(&mut self) {
        let (user, time) = (self.someone(), self.span());
        let want = Want { time: Some(time), preemptible: false, ..self.want() };
        if self.rng.f64() < 0.3 {
            let command = Process::new(user, Role::Lock, Work::default());
            return self.ask_and_follow_advice(Process { want, ..command });
        }
        let shell = self.any(|it| it.role == Role::Login && it.user == user).map(|(pid, _)| pid);
        let (now, token) = (self.clock().now, self.machine.new_pid());
        let term = match (self.rng.u32(0..10), shell) {
            (0, _) => Term::Hog,
            (1..5, Some(shell)) => Term::Terminal { leader: id(shell), audit: Some(shell) },
            _ => Term::Timed { until: now + time },
        };
        let hold = HoldRequest {
            size: Size::of(want.share),
            terminal: shell.map(id),
            token: Some(token.into()),
            ..HoldRequest::new(user, term, now).for_program(&format!("lock-{token}"))
        };
        let want = ledger::Want::Board(uuid(self.rng.u32(self.scenario.boards())));
        self.act = Act::Lock { user };
        let _ = self.request(&Request { want, hold });
    }

    pub(super) fn extend(&mut self) {
        let (user, span) = (self.someone(), self.span());
        let asker = RequestId { user, token: self.machine.new_pid().into() };
        self.act = Act::Lock { user };
        if let Ok(proposal) = self.give(|ledger| ledger.propose_extension(asker, &[], span)) {
            self.commit(proposal, None);
        }
    }

    pub(super) fn unlock(&mut self) {
        let user = self.someone();
        let terminal = self.any(|it| it.role == Role::Login && it.user == user).map(|it| id(it.0));
        let by = Releaser { user, is_root: false, process: None, terminal };
        let board = self.rng.u32(self.scenario.boards());
        let names = Vec::from_iter(self.rng.bool().then(|| uuid(board)));
        self.act = Act::Unlock { user };
        let _ = self.give(|ledger| ledger.unlock(by, &names, Scope::Usual));
    }

    pub(super) fn book(&mut self) {
        let (user, want) = (self.someone(), self.want());
        let selectors = Selectors { share: None, ..want.selectors() };
        let span = (self.clock().wall + self.span_sometimes(0.9) * 3, self.span() * 2);
        let _ = self.give(|ledger| ledger.book(user, &selectors, span, None));
    }

    pub(super) fn unbook(&mut self) {
        let booking = self.rng.choice(self.view().bookings());
        if let Some((id, user)) = booking.and_then(|it| Some((it.id, it.uid?))) {
            self.act = Act::Unlock { user };
            self.give(|ledger| ledger.unbook(id, user, false)).expect("it is their booking");
        }
    }
}
