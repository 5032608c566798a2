//! Shorthands for the stories about the queue, preemption and bookings.

use std::time::Duration;

use common::Uid;
use common::protocol::Turn;
use common::status::HoldKind;
use ledger::*;

use crate::server::*;

pub const MINUTE: u64 = 60;
pub const HOUR: u64 = 3600;
pub const WAITS: [u32; 0] = [];

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// This is what a server has that configures nothing.
pub fn defaults() -> Policy {
    Policy {
        max_login_boards: 2,
        linger: seconds(15 * MINUTE),
        reclaim: vec![HoldKind::Login],
        reclaim_after: seconds(HOUR),
        ..Policy::default()
    }
}

/// Each of these that starts a job returns its boards, or none if it waits.
impl Server {
    pub fn job(&mut self, user: Uid, count: u32, pid: u32) -> Vec<u32> {
        self.start(user, count, pid, None, false)
    }

    pub fn timed_job(&mut self, user: Uid, count: u32, pid: u32, time: u64) -> Vec<u32> {
        self.start(user, count, pid, Some(time), false)
    }

    pub fn preemptible_job(&mut self, user: Uid, count: u32, pid: u32) -> Vec<u32> {
        self.start(user, count, pid, None, true)
    }

    pub fn start(
        &mut self,
        user: Uid,
        count: u32,
        pid: u32,
        time: Option<u64>,
        preemptible: bool,
    ) -> Vec<u32> {
        self.serve();
        let adjust = |lock: &mut common::protocol::Lock| {
            (lock.time_ms, lock.preemptible) = (time.map(|time| time * 1000), preemptible);
        };
        let boards = self.run_with(user, count, pid, adjust).unwrap();
        self.serve()
            .into_iter()
            .find(|(started, _)| *started == pid)
            .map_or(boards, |(_, boards)| boards)
    }

    pub fn lock(&mut self, user: Uid, board: u32, time: Option<u64>) -> Result<Vec<u32>, Refusal> {
        let now = self.clock.now;
        let term = time.map_or(Term::Hog, |time| Term::Timed { until: now + seconds(time) });
        self.request(Want::Board(uuid(board)), HoldRequest::new(user, term, now))
    }

    /// Lets a few samples be taken, and returns the pids of the jobs that start.
    pub fn started(&mut self) -> Vec<u32> {
        let mut started = self.serve();
        for _ in 0..3 {
            self.sample_all();
            started.extend(self.serve());
        }
        started.into_iter().map(|(pid, _)| pid).collect()
    }

    /// Ends a job as the daemon would see it, and returns the pids of those that start.
    pub fn end(&mut self, user: Uid, pid: u32) -> Vec<u32> {
        self.finish(user, pid);
        self.command(|ledger| ledger.job_stopped(RequestId { user, token: pid.into() }));
        self.started()
    }

    pub fn log_out(&mut self, user: Uid, pid: u32) {
        self.command(|ledger| ledger.logout(RequestId { user, token: pid.into() }));
        self.find_nothing_left(user);
    }

    /// Returns the pids of the jobs that are being stopped.
    pub fn being_stopped(&self) -> Vec<u32> {
        let jobs = (ALICE..ALICE + 10).flat_map(|user| self.ledger.stopping(user));
        jobs.map(|(_, job)| job.process.pid).collect()
    }

    pub fn queue(&self) -> Vec<u32> {
        self.status().queue.iter().map(|waiter| waiter.pid).collect()
    }

    pub fn holders(&self) -> String {
        self.view().holders()
    }

    /// Returns what a waiter is told.
    pub fn why(&self, user: Uid, pid: u32) -> String {
        match self.view().waiting(RequestId { user, token: pid.into() }) {
            Some(Turn::Waiting { why, .. }) => why,
            other => panic!("{pid} does not wait: {other:?}"),
        }
    }

    /// Returns the notices since the last call, each as its user and its name. Turns are left out.
    pub fn notices(&mut self) -> Vec<String> {
        let notice = |effect| if let Effect::Notify(notice) = effect { Some(notice) } else { None };
        let notices =
            Vec::from_iter(std::mem::take(&mut self.effects).into_iter().filter_map(notice));
        let told = notices.iter().filter(|it| !["turn", "login_served"].contains(&it.news.name()));
        told.map(|it| format!("{} {}", self.user(it.user), it.news.name())).collect()
    }

    /// Restarts the daemon, whose waiters all come back.
    pub fn crash(&mut self) {
        self.restart();
        self.serve();
        self.start_driver();
        for id in self.disk.waiters.clone().into_keys() {
            self.command(|ledger| ledger.rejoin(id));
        }
    }

    /// Boots the machine again after this long. Only the calendar and the recent use are kept.
    pub fn reboot(&mut self, after: u64) {
        let (used, then) = (self.ledger.recent_use(), self.clock.wall);
        self.clock = Clock { now: Tick::default(), wall: then + seconds(after) };
        (self.disk, self.work) = Default::default();
        self.restart();
        self.ledger.set_recent_use(used, then);
        self.start_driver();
    }
}
