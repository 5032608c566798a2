//! Several users on one board. Each board here has room for three shares of 4,000 MiB, and 1,040 more.

mod excess;
mod placement;
mod queue;

use common::Uid;
use ledger::*;

use crate::server::*;
use crate::verbs::*;

const SHARE: u64 = 4000;
const DAVE: Uid = 1003;
const LARGEST: u64 = MEMORY - RESERVED - CONTEXT;

pub fn with_login_shares(boards: u32) -> Server {
    let shares = SharePolicy { login: Size::Mebibytes(SHARE), ..SharePolicy::default() };
    Server::new(boards, Policy { shares, ..defaults() })
}

impl Server {
    /// Each of these returns the job's boards, or none if it waits.
    fn share(&mut self, user: Uid, size: u64, pid: u32) -> Vec<u32> {
        self.share_with(user, size, pid, |_| {})
    }

    fn preemptible_share(&mut self, user: Uid, size: u64, pid: u32) -> Vec<u32> {
        self.share_with(user, size, pid, |lock| lock.preemptible = true)
    }

    fn timed_share(&mut self, user: Uid, size: u64, pid: u32, time: u64) -> Vec<u32> {
        self.share_with(user, size, pid, |lock| lock.time_ms = Some(time * 1000))
    }

    fn share_with(
        &mut self,
        user: Uid,
        size: u64,
        pid: u32,
        adjust: impl FnOnce(&mut common::protocol::Lock),
    ) -> Vec<u32> {
        self.serve();
        let boards = self.run_with(user, 1, pid, |lock| {
            lock.selectors.share = Some(size);
            adjust(lock);
        });
        let started = self.serve().into_iter().find(|(started, _)| *started == pid);
        started.map_or(boards.unwrap(), |(_, boards)| boards)
    }

    fn lock_share(
        &mut self,
        user: Uid,
        board: u32,
        size: Size,
        term: Term,
    ) -> Result<Vec<u32>, Refusal> {
        let hold = HoldRequest { size, ..HoldRequest::new(user, term, self.clock.now) };
        self.request(Want::Board(uuid(board)), hold)
    }

    fn compute(&mut self, user: Uid, board: u32, pid: u32, memory: u64) {
        self.work.insert(pid, (board, user));
        self.memory.insert(pid, memory);
        self.sample(board);
    }

    /// Returns each board's users with their MiB, or else its holder.
    pub fn shares(&self) -> Vec<String> {
        let describe = |board: common::status::BoardStatus| match board.is_shared() {
            true => {
                Vec::from_iter(board.shares.iter().map(|it| format!("{} {}", it.user, it.held)))
                    .join(", ")
            }
            false => board.owner.unwrap_or(board.state.to_string()),
        };
        self.status().boards.into_iter().map(describe).collect()
    }
}
