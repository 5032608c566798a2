//! Holding users to their shares: by a warning, a stop, or a limit in the driver.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use common::status::{HoldKind, OnExcess};
use common::{Index, Uid};

use crate::ledger::Ledger;
use crate::model::*;

/// A process that is stopped for its excess is a job with this bit and its pid for a token.
const EXCESS_TOKEN: u64 = 1 << 63;

/// One user's shares of a shared board, as the driver's limits need to know them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SharesInUse {
    pub board: (Index, Uuid),
    pub user: Uid,
    /// They may use this many MiB.
    pub allowed: u64,
    /// This is the pid of the oldest hold that has one.
    pub holder: Option<u32>,
    /// These are the pids of their processes on the board.
    pub on_board: Vec<u32>,
}

impl Board {
    /// Notes who needs what their ended holds had, and lets go of the parts that timed holds have left once
    /// their users' work fits in the rest.
    pub(super) fn shed_ended_parts(&mut self, log: &mut BoardLog<'_>) {
        let is_afresh = self.is_sampled_afresh();
        let SampleState::Seen { usage, .. } = &self.sample else { return };
        for own in self.ownerships.iter_mut().filter(|_| is_afresh) {
            if own.surplus().next().is_some() {
                let used = if own.is_whole() && usage.occupied {
                    usage.memory_in_use
                } else {
                    usage.memory_of(own.user)
                };
                if used > Shares::from_iter(own.holds.iter().map(Hold::part)).footprint() {
                    own.activity.overflowed_at = log.now;
                }
            }
            let ended = |has_session| {
                own.ended_parts.iter().filter(move |it| it.session.is_some() == has_session)
            };
            if ended(false).next().is_none() {
                continue;
            }
            let rest = own.holds.iter().map(Hold::part).chain(ended(true).map(|it| it.part));
            let used = match ended(false).any(|it| it.part.size.is_whole()) {
                true if usage.occupied => usage.memory_in_use,
                _ => usage.memory_of(own.user),
            };
            // The room of a preempted job may have been given away.
            let was_lent =
                ended(false).all(|it| it.part.preemptible.is_some() && !it.part.size.is_whole());
            if was_lent || own.holds.has_whole() || used <= Shares::from_iter(rest).footprint() {
                own.forget_ended(|session| session.is_none());
                own.review_class();
                log.outbox.replan = true;
            }
        }
    }

    /// Returns the MiB that a user uses and those that they may, if that is too much.
    pub(crate) fn excess_of(&self, own: &Ownership) -> Option<(u64, u64)> {
        let used = self.usage().filter(|_| self.is_shared())?.memory_of(own.user);
        Some((used, own.shares().footprint())).filter(|(used, allowed)| used > allowed)
    }

    /// Returns by how many MiB the shares, with what is in use beyond them, pass the board's memory.
    fn shortfall(&self, usage: &Usage) -> u64 {
        let unused =
            |own: &Ownership| own.shares().footprint().saturating_sub(usage.memory_of(own.user));
        let promised = usage.memory_in_use + self.ownerships.iter().map(unused).sum::<u64>();
        promised.saturating_sub(self.memory.map_or(u64::MAX, Memory::capacity))
    }
}

impl Excess {
    /// Picks processes that have `over` MiB between them. Which process is in which share is not known,
    /// so the largest are paired with the largest `shares`. Those that do not fit theirs go first, and
    /// among equals the one that has grown most.
    fn culprits(
        &self,
        mut processes: Vec<(u32, u64)>,
        mut shares: Vec<u64>,
        mut over: u64,
    ) -> Vec<u32> {
        let earlier = |pid| self.earlier.iter().find(|it| it.0 == pid).map_or(0, |it| it.1);
        processes.sort_by_key(|(_, size)| Reverse(*size));
        shares.sort_by_key(|size| Reverse(*size));
        let paired =
            processes.iter().zip(shares).filter(|((_, size), share)| *size <= share + CONTEXT);
        let fitting = BTreeSet::from_iter(paired.map(|((pid, _), _)| *pid));
        processes.sort_by_key(|(pid, size)| {
            (fitting.contains(pid), Reverse(size.saturating_sub(earlier(*pid))))
        });
        let is_needed = |(_, size): &(u32, u64)| {
            let before = over;
            over = over.saturating_sub(*size);
            before > 0
        };
        processes.into_iter().take_while(is_needed).map(|(pid, _)| pid).collect()
    }
}

impl Ledger {
    /// Compares each user's memory in the board's last sample with their shares.
    pub(super) fn review_excess(&mut self, uuid: &str) {
        let (on_excess, grace) = (self.policy.shares.on_excess, self.policy.schedule.grace);
        self.edit(uuid, |board, log| {
            let is_watched = |own: &Ownership| own.excess.since.is_some();
            // A sample from before a hold's end still has that hold's processes.
            if !(board.is_shared() || board.ownerships.iter().any(is_watched))
                || !board.is_sampled_afresh()
            {
                return;
            }
            let SampleState::Seen { started, usage } = board.sample.clone() else { return };
            for at in 0..board.ownerships.len() {
                let (excess, owners) =
                    (board.excess_of(&board.ownerships[at]), board.owners().collect());
                let own = &mut board.ownerships[at];
                let processes = Vec::from_iter(usage.processes_of(own.user));
                match (excess, own.excess.since) {
                    (None, since) => {
                        let harmless = own.excess.harmless;
                        own.excess = Excess { earlier: processes, harmless, ..Excess::default() };
                        since.iter().for_each(|_| log.announce(Some(own.user), Event::WithinShare));
                    }
                    (Some((used, allowed)), Some(since)) if own.excess.warned_of == on_excess => {
                        if on_excess == OnExcess::Stop && started >= since + grace {
                            own.excess.since = Some(log.now);
                            log.outbox.effects.push(Effect::FindExcess {
                                board: uuid.into(),
                                user: own.user,
                                pids: own.excess.culprits(
                                    processes,
                                    share_sizes(own.parts()).into_values().collect(),
                                    used - allowed,
                                ),
                                seen_at: started,
                            });
                        }
                    }
                    (Some((used, _)), _) => {
                        own.excess.warned_of = on_excess;
                        own.warn_of_excess(used, owners, log);
                    }
                }
            }
        });
        self.protect_shares(uuid);
    }

    /// Stops what has gone over a size that its user has chosen, once it grows into another user's share.
    fn protect_shares(&mut self, uuid: &str) {
        let board = self.boards.get(uuid).filter(|it| it.is_shared() && it.is_sampled_afresh());
        let Some(board @ Board { sample: SampleState::Seen { started, usage }, .. }) = board else {
            return;
        };
        let (shortfall, mut harmless) = (board.shortfall(usage), Vec::new());
        for own @ &Ownership { user, .. } in &board.ownerships {
            let used = usage.memory_of(user);
            // What they used before a newcomer came, or another's use grew, is no offence.
            let before = own.excess.harmless.filter(|_| shortfall > 0).unwrap_or(used).min(used);
            harmless.push(Some(before));
            let over = used.saturating_sub(before.max(own.shares().footprint())).min(shortfall);
            let is_stopping = self
                .jobs
                .of(user)
                .any(|(_, job)| job.stopping.is_some() && job.boards.contains(&board.uuid));
            let is_chosen = |hold: &Hold| hold.kind() != HoldKind::Login && !hold.is_for_programs();
            let lacks = |it: &Ownership| {
                it.user != user && usage.memory_of(it.user) < it.shares().footprint()
            };
            if over == 0
                || self.policy.shares.on_excess != OnExcess::Protect
                || is_stopping
                || !own.holds.iter().any(is_chosen)
                || !board.ownerships.iter().any(lacks)
            {
                continue;
            }
            // Beside a login's share, only a job's programs are known to have a size of their user's.
            let is_in_job =
                |pid| self.programs_on(uuid, user).any(|(id, it)| id.pid == pid && it.is_in_job());
            let has_login = own.parts().any(|part| part.share == ShareId::Logins);
            let processes = usage.processes_of(user).filter(|it| !has_login || is_in_job(it.0));
            let chosen = own.holds.iter().filter(|it| is_chosen(it)).map(Hold::part);
            let (processes, sizes) = (Vec::from_iter(processes), Shares::from_iter(chosen.clone()));
            if processes.iter().map(|(_, size)| size).sum::<u64>() > sizes.footprint() {
                let sizes = share_sizes(chosen).into_values().collect();
                let (pids, seen_at) = (own.excess.culprits(processes, sizes, over), *started);
                let effect = Effect::FindExcess { board: uuid.into(), user, pids, seen_at };
                self.outbox.effects.push(effect);
            }
        }
        self.edit(uuid, |board, _| {
            board.ownerships.iter_mut().zip(harmless).for_each(|(own, it)| own.excess.harmless = it)
        });
    }

    /// Stops a process that has taken its user over their shares, with what descends from it. If it is a
    /// job's first process, that job is stopped.
    pub fn stop_excess(&mut self, uuid: &str, user: Uid, process: ProcessId, program: String) {
        let Some(board) = self.boards.get(uuid) else { return };
        if board.ownership(user).and_then(|own| board.excess_of(own)).is_none() {
            return;
        }
        let its = board
            .holds_of(user)
            .iter()
            .find(|it| it.job() == Some(process) && !it.is_for_programs());
        let holder = its.and_then(|hold| hold.request_id());
        let job = self.jobs.of(user).find(|(_, job)| job.process == process).map(|(id, _)| *id);
        if let Some(id) = job {
            self.stop_job(id, StopReason::OverShare);
        } else if !holder.is_some_and(|id| self.stop_holder(id, StopReason::OverShare)) {
            let id = RequestId { user, token: EXCESS_TOKEN | u64::from(process.pid) };
            let (boards, program, since) = (vec![uuid.into()], Some(program), self.now());
            let job = Job { process, program, boards, since, ..Job::default() };
            self.add_and_stop(id, job, StopReason::OverShare);
        }
    }

    pub fn shares_in_use(&self) -> Vec<SharesInUse> {
        let of_user = |board: &Board, own: &Ownership| SharesInUse {
            board: (board.index, board.uuid.clone()),
            user: own.user,
            allowed: own.shares().footprint(),
            holder: own.holds.iter().find_map(|hold| hold.pid()),
            on_board: own.activity.on_board.clone(),
        };
        let shared = self.boards.values().filter(|board| board.is_shared());
        shared.flat_map(|it| it.ownerships.iter().map(move |own| of_user(it, own))).collect()
    }

    pub fn has_shared_board(&self) -> bool {
        self.boards.values().any(Board::is_shared)
    }

    /// Takes up for which users on which boards the driver is known to refuse an excess.
    pub fn set_driver_limits(&mut self, limited: BTreeSet<(Uuid, Uid)>) {
        self.driver_limits = limited;
    }
}

impl Ownership {
    fn warn_of_excess(&mut self, used: u64, owners: Vec<Uid>, log: &mut BoardLog<'_>) {
        let (user, held) = (self.user, self.shares().mebibytes);
        self.excess.since = Some(log.now);
        log.announce(Some(user), Event::OverShare { held, used });
        log.notify(user, News::OverShare { held, used });
        for neighbour in owners.into_iter().filter(|it| *it != user) {
            log.notify(neighbour, News::NeighbourOverShare { user });
        }
    }
}
