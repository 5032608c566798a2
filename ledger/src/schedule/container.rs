//! A container's boards. Its holds are those of its first process, and lie beside what its maker has
//! already: the enclosing job's holds if there is one, and otherwise their logins' and locks'. Only what
//! it needs beyond those is taken, as by any caller that does not queue.

use std::collections::BTreeSet;
use std::time::Duration;

use common::container::{self, Gpus};
use common::jobs::TaskId;
use common::protocol::Selectors;
use common::status::HoldKind;

use super::{Proposal, Rank};
use crate::ledger::Ledger;
use crate::model::*;

/// A container that is older than this may have work to lose, and is not stopped for want of boards.
const JUST_STARTED: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct ContainerRequest {
    pub gpus: Gpus,
    /// Its size is what the container gets of a board that its maker does not have yet.
    pub hold: HoldRequest,
    /// The container exists, and was made for that size. It cannot do with a smaller share.
    pub needs_size: bool,
    /// These are the pid of the process that has asked Docker and those above it, the nearest first, and then
    /// those of the first processes of the jobs that it is in.
    pub lineage: Vec<u32>,
}

/// Where a container is to go. Ask for `lacking` first, since a request that has holds counts as answered.
#[derive(Debug, Clone)]
pub struct ContainerPlan {
    pub lacking: Option<Request>,
    pub hold: HoldRequest,
    beside: Vec<HoldId>,
}

impl ContainerPlan {
    /// Makes a refusal of what was lacking speak of all that the container has asked for.
    pub fn explain(&self, refusal: Refusal) -> Refusal {
        refusal.with_more(self.beside.len() as u32)
    }
}

/// What becomes of a container that cannot have its boards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Its client is told, or the proxy asks again.
    Refused,
    LeftAlone,
    /// Docker has started it by itself, and its user is told.
    Stopped,
}

impl Refusal {
    /// `age` is that of a container which runs already.
    pub fn verdict(&self, has_client: bool, age: Option<Duration>) -> Verdict {
        match self {
            _ if has_client || self.fault().may_pass() => Verdict::Refused,
            Refusal::NoSuchProcess { .. } => Verdict::LeftAlone,
            _ if age > Some(JUST_STARTED) => Verdict::LeftAlone,
            _ => Verdict::Stopped,
        }
    }

    fn with_more(self, had: u32) -> Refusal {
        match self {
            Refusal::TooFew { wanted, available } => {
                Refusal::TooFew { wanted: wanted + had, available: available + had }
            }
            Refusal::MoreThanExist { wanted, boards } => {
                Refusal::MoreThanExist { wanted: wanted + had, boards }
            }
            Refusal::NeverEnough { wanted, possible, choosy, mig_rule } => {
                Refusal::NeverEnough { wanted: wanted + had, possible, choosy, mig_rule }
            }
            other => other,
        }
    }
}

impl Ledger {
    /// Root's own containers, such as a monitor's, need every board and hold none.
    pub fn leaves_container_alone(&self, request: &ContainerRequest) -> bool {
        !request.needs_size && request.hold.user == 0 && !self.is_inside_job(request)
    }

    /// Returns whether the process is in a job, or in a program that has locked boards for itself.
    fn is_inside_job(&self, request: &ContainerRequest) -> bool {
        !self.enclosing_holds(request).is_empty()
    }

    pub fn plan_container(&mut self, request: &ContainerRequest) -> Result<ContainerPlan, Refusal> {
        let named = match &request.gpus {
            Gpus::Named(names) | Gpus::Preferred(names) => self.find_containers_boards(names)?,
            Gpus::All | Gpus::Count(_) => Vec::new(),
        };
        let hold = HoldRequest { purpose: Purpose::Container, ..request.hold.clone() };
        match self.is_inside_job(request) {
            true => self.plan_in_job(request, hold, &named),
            false => self.plan_outside_job(request, hold, &named),
        }
    }

    /// A container can also name a board by its device file.
    pub(crate) fn find_containers_boards(&self, names: &[String]) -> Result<Vec<Uuid>, Refusal> {
        let board_at = |name: &str| {
            let minor = name.strip_prefix("/dev/nvidia")?.parse().ok()?;
            let mut slots = self.inventory.slots().filter(|(index, _)| !index.is_instance());
            slots.find_map(|(_, it)| it.facts.as_ref().filter(|it| it.minor == Some(minor)))
        };
        let names = names.iter().map(|name| board_at(name).map_or(name, |it| &it.uuid).clone());
        self.find_boards(&Vec::from_iter(names))
    }

    /// Returns the holds of the processes that the client is inside of, the innermost first.
    fn enclosing_holds(&self, request: &ContainerRequest) -> Vec<&Hold> {
        let depth = |hold: &Hold| request.lineage.iter().position(|pid| Some(*pid) == hold.pid());
        let own = self.boards_by_index().into_iter().flat_map(|it| it.holds_of(request.hold.user));
        let jobs = own.filter(|it| it.job().is_some() && !it.is_for_programs());
        let mut holds = Vec::from_iter(jobs.filter(|it| depth(it).is_some()));
        holds.sort_by_key(|hold| depth(hold));
        holds
    }

    /// Like a step, it is preemptible if its job is and ends no later, so it needs no reservation's leave.
    fn plan_in_job(
        &mut self,
        request: &ContainerRequest,
        hold: HoldRequest,
        named: &[Uuid],
    ) -> Result<ContainerPlan, Refusal> {
        let enclosing = self.enclosing_holds(request);
        let jobs = BTreeSet::from_iter(enclosing.iter().filter_map(|it| it.request_id()));
        if jobs.iter().any(|id| self.jobs.0.get(id).is_some_and(|job| job.stopping.is_some())) {
            return Err(Refusal::JobIsStopping);
        }
        let own =
            Vec::from_iter(enclosing.iter().copied().filter(|it| it.job() == enclosing[0].job()));
        let (chosen, count) = self.choose_among(own.clone(), &request.gpus, named, 0);
        if chosen.len() < count {
            return Err(Refusal::BeyondJob {
                boards: self.indexes(own.iter().map(|it| &it.board)),
            });
        }
        let left =
            chosen.iter().filter_map(|it| it.deadline()).min().map(|end| end.since(self.now()));
        let preemptible = chosen.iter().any(|it| it.preemptible);
        let can_be_stopped =
            preemptible || left.is_some() || enclosing.iter().any(|it| it.label.is_some());
        let beside = chosen.iter().map(|it| it.id).collect();
        let outer = enclosing.iter().flat_map(|it| &it.label).flat_map(|it| &it.inside).copied();
        let living = enclosing.iter().filter(|it| !it.is_for_container()).filter_map(|it| it.token);
        let inside = Vec::from_iter(BTreeSet::from_iter(living.chain(outer)));
        let label = can_be_stopped.then(|| JobLabel {
            id: TaskId { job: self.new_job_id(), index: None },
            command: Some(hold.program.clone().unwrap_or_default()),
            inside,
            terms: Default::default(),
        });
        let hold = HoldRequest { preemptible, time: left, label: label.map(Box::new), ..hold };
        Ok(ContainerPlan { lacking: None, hold, beside })
    }

    fn plan_outside_job(
        &self,
        ContainerRequest { gpus, needs_size, .. }: &ContainerRequest,
        hold: HoldRequest,
        named: &[Uuid],
    ) -> Result<ContainerPlan, Refusal> {
        let boards = self.boards_by_index();
        // Were containers' boards always among `all`, each login's container would keep one more.
        let is_settled =
            |board: &&Board| board.ownership(hold.user).is_some_and(Ownership::is_settled);
        let joins_containers = !boards.iter().any(is_settled);
        let mut hosts = Vec::new();
        for board in &boards {
            // A board that only a job has is that job's, unless it is asked for by name.
            let is_named = named.contains(&board.uuid);
            let is_needed = is_named && matches!(gpus, Gpus::Named(_));
            let can_host = |it: &&Hold| {
                it.class() != Class::Preemptible
                    && it.kind() != HoldKind::Slurm
                    && (is_named
                        || !it.is_job()
                        || (joins_containers && it.is_for_container() && it.label.is_none()))
                    && (!needs_size || it.size >= hold.size)
            };
            let own = board.holds_of(hold.user).iter().filter(can_host);
            let Some(host) = own.max_by_key(|it| it.size) else { continue };
            let beside = hold.within(host.part());
            let ask = self.ask(&boards, &beside, Rank::Behind);
            match board.check_service().and(ask.keep_clear(board)) {
                Ok(()) => hosts.push(host),
                // Until a booking begins, a login's or a lock's board is its user's to use.
                Err(Refusal::Booked { starts_in, .. })
                    if !starts_in.is_zero() && !host.is_job() =>
                {
                    hosts.push(host)
                }
                Err(refusal) if is_needed => return Err(refusal),
                Err(_) => {}
            }
        }
        let ask = self.ask(&boards, &hold, Rank::Behind);
        let is_to_be_taken = |uuid: &&Uuid| {
            let board = &self.boards[*uuid];
            let is_free = || (!hold.size.is_whole() || !board.has_holds()) && ask.could_lock(board);
            hosts.iter().all(|it| it.board != **uuid)
                && (matches!(gpus, Gpus::Named(_)) || is_free())
        };
        let taken = Vec::from_iter(named.iter().filter(is_to_be_taken).cloned());
        let (chosen, count) = self.choose_among(hosts, gpus, named, taken.len());
        let is_new = |uuid: &&Uuid| chosen.iter().all(|it| it.board != **uuid);
        // A MIG instance never stands in for a whole board.
        let stands_in = |board: &&Board| {
            !board.index.is_instance()
                || named.is_empty()
                || named.iter().any(|it| self.boards[it].index.is_instance())
        };
        let selectors = Selectors {
            count: Some((count - chosen.len()) as u32),
            boards: if chosen.len() + taken.len() == count { taken } else { Vec::new() },
            share: hold.size.share(),
            ..Selectors::default()
        };
        let lacking = || {
            let mut wanted = self.select(&selectors, false, false)?;
            let others = self.possible(&wanted).filter(stands_in).map(|it| &it.uuid).filter(is_new);
            let among = others.cloned().collect();
            wanted.among = wanted.among.or(Some(among));
            Ok::<_, Refusal>(Request { want: Want::Any(wanted), hold: hold.clone() })
        };
        let lacking = (chosen.len() < count)
            .then(lacking)
            .transpose()
            .map_err(|it| it.with_more(chosen.len() as u32))?;
        Ok(ContainerPlan { lacking, beside: chosen.iter().map(|it| it.id).collect(), hold })
    }

    /// Returns those of the holds whose boards the container gets, and how many boards it needs in all. It
    /// will take `taken` of those that it has named.
    fn choose_among<'a>(
        &self,
        mut holds: Vec<&'a Hold>,
        gpus: &Gpus,
        named: &[Uuid],
        taken: usize,
    ) -> (Vec<&'a Hold>, usize) {
        let count = match gpus {
            Gpus::All => holds.len().max(1),
            Gpus::Count(count) => *count as usize,
            Gpus::Preferred(_) => named.len(),
            Gpus::Named(_) => {
                holds.retain(|hold| named.contains(&hold.board));
                named.len()
            }
        };
        let jobs = |board: &Board| board.holds().filter(|it| it.is_job()).count();
        holds.sort_by_key(|hold| (!named.contains(&hold.board), jobs(&self.boards[&hold.board])));
        holds.truncate(count - taken);
        (holds, count)
    }

    /// Proposes the container's holds on the boards that its maker has already, if there are any.
    pub fn propose_container(&self, plan: &ContainerPlan) -> Result<Option<Proposal>, Refusal> {
        let own = || self.boards.values().flat_map(|board| board.holds_of(plan.hold.user));
        let hosts = Vec::from_iter(own().filter(|it| plan.beside.contains(&it.id)));
        match hosts.len() {
            found if found < plan.beside.len() => Err(Refusal::NONE_FREE),
            0 => Ok(None),
            found if own().count() + found > MAX_HOLDS => Err(Refusal::too_many("holds")),
            _ => Ok(Some(self.propose_beside(&plan.hold, &hosts))),
        }
    }

    /// Returns the boards that a container's request has got, or that its process had before, by index.
    pub fn container_boards(&self, hold: &HoldRequest) -> Vec<Uuid> {
        let is_its = |it: &&Hold| {
            it.is_for_container() && (it.token == hold.token || it.term.repeats(hold.term))
        };
        let own = self.boards_by_index().into_iter().flat_map(|board| board.holds_of(hold.user));
        own.filter(is_its).map(|it| it.board.clone()).collect()
    }

    /// Returns whether the container is part of a job that can be stopped.
    pub fn is_stoppable(&self, id: RequestId) -> bool {
        self.holds().any(|hold| hold.request_id() == Some(id) && hold.label.is_some())
    }

    /// Has the holds of a container that was starting end with its first process. It may be told twice.
    pub fn start_container(
        &mut self,
        token: u64,
        process: ProcessId,
        name: &str,
    ) -> Result<(), Refusal> {
        let is_its = |it: &Hold| it.is_for_container() && it.token == Some(token);
        let user = self.holds().find(|it| is_its(it)).ok_or(Refusal::NoSuchJob)?.user;
        let term = Term::Process(process);
        let program =
            HoldRequest::new(user, term, self.now()).for_program(&container::shown(name)).program;
        let proxies =
            Vec::from_iter(self.holds().filter(|it| is_its(it)).filter_map(|it| it.term.process()));
        self.outbox.let_go.extend(proxies);
        let bind = |hold: &mut Hold| {
            (hold.term, hold.program) = (term, program.clone());
            hold.label.iter_mut().for_each(|label| label.command = program.clone());
        };
        self.edit_all(|board, log| {
            board.ownership_mut(user).into_iter().for_each(|own| own.holds.amend(is_its, bind, log))
        });
        let holds = Vec::from_iter(self.holds().filter(|it| is_its(it)).cloned());
        if let Some(job) = Job::of_holds(&holds) {
            self.jobs.add(RequestId { user, token }, job, &mut self.outbox);
        }
        self.outbox.replan = true;
        Ok(())
    }

    /// Ends the holds of a container that has not started after all.
    pub fn drop_container(&mut self, token: u64) {
        let is_its =
            |it: &&Hold| it.token == Some(token) && matches!(it.term, Term::Starting { .. });
        let id = self.holds().find(is_its).and_then(|hold| hold.request_id());
        id.into_iter().for_each(|id| self.withdraw(id));
    }

    /// Tells a user that Docker has started their container by itself, and that it cannot go on.
    pub fn tell_of_stopped_container(&mut self, user: common::Uid, name: &str, why: String) {
        self.outbox
            .announce(Some(user), Event::ContainerStopped { name: name.into(), why: why.clone() });
        self.outbox.notify(user, Vec::new(), News::ContainerStopped { name: name.into(), why });
    }

    /// Returns the holds of the containers that a job has made.
    pub(crate) fn containers_of(&self, job: RequestId) -> impl Iterator<Item = &Hold> {
        let own = self.boards.values().flat_map(move |board| board.holds_of(job.user));
        own.filter(move |it| it.label.as_ref().is_some_and(|it| it.inside.contains(&job.token)))
    }

    /// One that has yet to start loses its holds, and so cannot.
    pub(crate) fn stop_containers_of(&mut self, job: RequestId, why: StopReason) {
        for id in BTreeSet::from_iter(self.containers_of(job).filter_map(|hold| hold.request_id()))
        {
            if !self.stop_holder(id, why) {
                self.withdraw(id);
            }
        }
    }
}
