//! Which boards a program gets when it starts CUDA. `docs/sharing.md` has the rules in words.

mod draft;
mod scene;

use common::Index;
use common::jobs::TaskId;
use common::status::HoldKind;
use common::steering::Steer;
use draft::Draft;
use scene::Scene;

use super::{Admission, Proposal};
use crate::ledger::Ledger;
use crate::model::*;

/// A program that is starting CUDA, as the kernel knows it.
#[derive(Debug, Clone)]
pub struct Starter {
    pub process: ProcessId,
    pub name: String,
    pub shell: Shell,
    /// These are the first processes of the jobs that it is in, the innermost first.
    pub jobs: Vec<ProcessId>,
    /// Its user's logins get this much of a board.
    pub size: Size,
    pub asked: Steer,
}

#[derive(Debug)]
pub enum Steering {
    /// Commit this, and ask again.
    Grant(Proposal),
    /// A board is changing hands or being reclaimed.
    AskAgain,
    Untouched,
    Done(Course),
}

/// Where a program goes.
#[derive(Debug, Clone, Default)]
pub struct Course {
    pub boards: Vec<Uuid>,
    /// The variable had these boards, and the program wanted so many.
    pub(crate) named: Vec<Index>,
    pub(crate) wanted: usize,
    /// It has what it has named, or what its parent was given.
    pub(crate) is_as_named: bool,
    /// It has had to make do with a board that its session knows by another name.
    pub(crate) is_doubled: bool,
    /// Its session has no board of its own, as cron's has not.
    pub(crate) is_boardless: bool,
    /// It is in the job with this first process.
    pub job: Option<ProcessId>,
    pub(crate) refusal: Option<Refusal>,
    /// It waits for this request in the queue, or else for a preempted job to leave.
    pub(crate) queued: Option<RequestId>,
    pub(crate) awaits_job: bool,
}

impl Starter {
    fn is_or_is_below(&self, pid: u32) -> bool {
        pid == self.process.pid || self.shell.ancestors.contains(&pid)
    }

    fn id(&self) -> RequestId {
        RequestId { user: self.shell.user, token: self.asked.token }
    }

    /// Returns what it asks of a board that its user does not have. A share is that of the user's logins.
    fn hold(&self, ledger: &Ledger) -> HoldRequest {
        let hold = HoldRequest::new(self.shell.user, Term::Process(self.process), ledger.now());
        let part = Part { share: ShareId::Logins, size: self.size, preemptible: None };
        HoldRequest { purpose: Purpose::Programs, ..hold.within(part) }.for_program(&self.name)
    }
}

impl Ledger {
    /// Takes the next step towards a program's boards. Until the deadline it may be told to ask again.
    pub fn steer(&mut self, starter: &Starter, deadline: Tick) -> Result<Steering, Refusal> {
        if !self.steers() || self.boards.is_empty() || self.counts_by_itself(starter) {
            return Ok(Steering::Untouched);
        } else if let Some(why) = self.driver_fault() {
            return Err(Refusal::NoDriver(why));
        }
        let user = starter.shell.user;
        if !self.programs.contains_key(&starter.process)
            && self.programs.values().filter(|it| it.user == user).count() >= MAX_HOLDS
        {
            return Err(Refusal::too_many("programs"));
        }
        let Draft { session, mut boards, request, fallbacks } = Scene::new(self, starter).draft();
        let (mut refusal, mut grant) = (None, None);
        // A program that has a place in the queue is served there.
        if let Some((at, request)) = request.filter(|_| self.queue.find(starter.id()).is_none()) {
            match self.request(&request, deadline) {
                Ok(Admission::AskAgain) => return Ok(Steering::AskAgain),
                Ok(Admission::Accepted(proposal)) => {
                    boards[at].1 = proposal.boards().first().cloned();
                    grant = Some(proposal);
                }
                Err(why) => refusal = Some(why),
            }
        }
        let lacking = boards.iter_mut().filter(|(_, board)| board.is_none() && grant.is_none());
        lacking.zip(fallbacks).for_each(|((_, board), fallback)| *board = Some(fallback));

        let wanted = boards.len();
        let boards = boards.into_iter().filter_map(|(name, board)| Some((name, board?))).collect();
        let program = SteeredProgram { user, session, name: starter.name.clone(), boards };
        let grant = grant.or_else(|| self.propose_to_join(starter, &program));
        if wanted > 0 && self.programs.get(&starter.process) != Some(&program) {
            self.outbox.changes.push(Change::Program(starter.process, Some(program.clone())));
            self.programs.insert(starter.process, program.clone());
            // It must not be taken for one of its user's idle programs.
            for (_, uuid) in &program.boards {
                self.edit(uuid, |board, log| {
                    let own = board.ownership_mut(user);
                    own.into_iter().for_each(|own| own.presence.seen_at = Some(log.now));
                });
            }
        }
        Ok(match grant.filter(|proposal| !proposal.is_repeat()) {
            Some(proposal) => Steering::Grant(proposal),
            None => {
                self.conclude(starter, &program, Course { wanted, refusal, ..Course::default() })
            }
        })
    }

    /// The old scripts tell a program the number of its board among all, and Slurm has numbers of its own.
    fn counts_by_itself(&self, Starter { shell, asked, .. }: &Starter) -> bool {
        let has =
            |board: &Board, is_it: fn(&Hold) -> bool| board.holds_of(shell.user).iter().any(is_it);
        match &asked.names {
            None => self.boards.values().any(|board| {
                board.script_lock == Some(shell.user)
                    || has(board, |it| it.purpose == Purpose::Script)
            }),
            Some(names) => {
                self.read_names(names).iter().flat_map(|(_, board)| board).any(|board| {
                    !asked.is_ours && has(board, |hold| hold.kind() == HoldKind::Slurm)
                })
            }
        }
    }

    /// Proposes a hold for the program beside what its user has, on a board that has none for programs.
    fn propose_to_join(&self, starter: &Starter, program: &SteeredProgram) -> Option<Proposal> {
        program.boards.iter().filter(|_| !program.is_in_job()).find_map(|(_, uuid)| {
            let board = &self.boards[uuid];
            let own = board.ownership(program.user).filter(|it| !it.has_steered_hold())?;
            // A process that has locked a preemptible hold for itself gets no firm one.
            let firm = own.parts().filter(|part| part.preemptible.is_none());
            let is_jobs =
                |part: &Part| own.holds.iter().all(|it| it.part() != *part || it.is_job());
            let part = firm.max_by_key(|part| (!is_jobs(part), part.size))?;
            let is_stopped_in_time = own.holds.iter().any(|hold| {
                hold.deadline().is_some() && hold.pid().is_some_and(|it| starter.is_or_is_below(it))
            });
            let hold = starter.hold(self).within(part);
            (!is_stopped_in_time).then(|| self.propose_grant(&hold, vec![board]))
        })
    }

    /// Has the program queue for what it lacks, or else sends it on its way.
    fn conclude(
        &mut self,
        starter: &Starter,
        program: &SteeredProgram,
        course: Course,
    ) -> Steering {
        let boards = Vec::from_iter(program.boards.iter().map(|(_, uuid)| uuid.clone()));
        let scene = Scene::new(self, starter);
        let lacking = course.wanted - boards.len();
        let waiter = scene.waiter(lacking, &boards).filter(|_| starter.asked.wait_ms > 0);
        let mut waiters = self.queue.lines(program.user).iter().flatten();
        let queued = waiters.find(|it| it.hold.is_for_programs() && scene.is_in_session(it.client));
        let queued = queued.map(|it| it.id).filter(|_| waiter.is_some());

        let named = self.read_names(starter.asked.names.as_deref().unwrap_or_default());
        let is_got = |((_, named), got): (&(String, Option<&Board>), &Uuid)| {
            named.is_none_or(|it| it.uuid == *got)
        };
        let is_inherited = scene.above_has(program);
        let course = Course {
            named: named.iter().filter_map(|(_, board)| Some(board.as_ref()?.index)).collect(),
            is_as_named: lacking == 0
                && (is_inherited
                    || (named.len() == boards.len() && named.iter().zip(&boards).all(is_got))),
            is_doubled: !is_inherited
                && program.boards.iter().any(|(name, uuid)| scene.has_other_name(uuid, name)),
            is_boardless: starter.asked.is_ours && scene.pool.is_empty() && !is_inherited,
            job: if let SessionId::Job(job) = program.session { Some(job) } else { None },
            boards,
            queued,
            ..course
        };
        let is_news =
            lacking > 0 || !program.boards.iter().all(|it| scene.is_known_to_mates(&it.0));
        match (queued, waiter) {
            (Some(id), _) => {
                self.rejoin(id);
                return Steering::Done(course);
            }
            (None, Some(waiter)) => {
                // It has had its turn, if a hold already answers it.
                if let Some(proposal) = self.enqueue(&waiter).ok().filter(|it| !it.is_repeat()) {
                    return Steering::Grant(proposal);
                }
            }
            (None, None) => {}
        }
        self.queue.leave(|it| it.id == starter.id(), Departure::Withdrawn, &mut self.outbox);
        let outside_job = || course.boards.iter().filter(|_| course.job.is_none());
        outside_job().for_each(|uuid| self.recall(uuid));
        let is_leaving = |(_, job): (_, &Job)| job.stopping.is_some() && !job.is_stuck(self.now());
        let awaits_job = outside_job().any(|uuid| self.preemptible_jobs_on(uuid).any(is_leaving));
        if is_news && !course.is_as_named && !awaits_job && course.wanted > 0 {
            let event = Event::Steered {
                pid: starter.process.pid,
                program: starter.name.clone(),
                job: course.job.and_then(|process| self.task_of(process)),
                named: course.named.clone(),
                boards: course.boards.iter().map(|uuid| self.boards[uuid].index).collect(),
            };
            self.outbox.announce(Some(program.user), event);
        }
        Steering::Done(Course { awaits_job, ..course })
    }

    fn task_of(&self, process: ProcessId) -> Option<TaskId> {
        self.jobs.0.values().find(|job| job.process == process)?.task
    }
}
