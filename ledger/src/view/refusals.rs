//! The words of the refusals.

use common::duration::{brief, in_sentence};
use common::text::{escape, quote};
use common::{Index, Uid, size};

use crate::model::{self, MigRule, Refusal};

/// Who is told of a refusal. The advice on how to wait depends on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// This is `gpulock run`, which is refused a board only because it was told not to wait.
    Run,
    /// This is a client of Docker's, which is making a container.
    Container,
    Other,
}

impl Refusal {
    /// Says what went wrong and what to do, on one line.
    pub fn sentence(&self, name: &dyn Fn(Uid) -> String, asker: Asker) -> String {
        use Refusal::*;
        let (waits, to_wait) = match asker {
            Asker::Run => ("without --no-wait this waits", "leave out --no-wait"),
            Asker::Container => (
                "'gpulock run -- docker …' waits",
                "put 'gpulock run -n COUNT --' before the command",
            ),
            Asker::Other => ("'gpulock run' waits", "use 'gpulock run' or 'gpulock lock --wait'"),
        };
        let elsewhere = format!("'gpulock status' shows the others, and {waits} for one.");
        let say_pid =
            |pid: &Option<u32>| pid.map_or("just starting".into(), |it| format!("pid {it}"));
        const SEE_STATUS: &str = "'gpulock status' shows what this machine has.";
        match self {
            Owned { board, owner } => {
                format!("GPU {board} belongs to {}. {elsewhere}", name(*owner))
            }
            Shared { board, users } => format!(
                "GPU {board} cannot be had whole while others have shares of it: {}. {elsewhere}",
                users.iter().copied().map(name).collect::<Vec<_>>().join(", ")
            ),
            NoRoom { board, wanted, left } => format!(
                "GPU {board} has no room for a share of {}; the most is {}. {elsewhere}",
                size::exact(*wanted),
                size::at_most(*left)
            ),
            ShareTooLarge { wanted, most } => format!(
                "No board that would do can hold a share of {}. The largest share is {}, since \
                 the driver and each share's CUDA context take the rest. For a whole board, ask \
                 for no share.",
                size::exact(*wanted),
                size::at_most(*most)
            ),
            InUse { board, users } if users.is_empty() => {
                format!("GPU {board} is in use, though nobody holds it. {elsewhere}")
            }
            InUse { board, users } => {
                let users = users.iter().copied().map(name).collect::<Vec<_>>().join(", ");
                format!("GPU {board} is in use by {users}, without a hold. {elsewhere}")
            }
            Doubled { board, kind, pid } => format!(
                "GPU {board} already has a {kind} hold of yours ({}), and can have only one. \
                 {elsewhere}",
                say_pid(pid)
            ),
            Reserved { board, waiter } => format!(
                "GPU {board} is kept for {}, who is in the queue. To wait your turn, {to_wait}.",
                name(*waiter)
            ),
            Booked { board, by, starts_in } => format!(
                "GPU {board} is {} {}, and this would run into that. 'gpulock bookings' lists what is booked.",
                by.map_or("to be drained".into(), |user| format!("booked by {}", name(user))),
                match starts_in.as_secs() {
                    0 => "from now on".into(),
                    seconds => format!("in {}", brief(seconds)),
                }
            ),
            FullyBooked { next: Some(next) } => format!(
                "That does not fit beside the other bookings. The next time that would is {next}."
            ),
            FullyBooked { next: None } => {
                "That does not fit beside the other bookings and drains, \
                 and no later time would. 'gpulock bookings' lists them."
                    .into()
            }
            BookingLimit { key, most } => format!(
                "That is past {key}, which is {}. An administrator can raise it.",
                in_sentence(most.as_secs())
            ),
            NoSuchBooking { id } => {
                format!("There is no booking {id}; 'gpulock bookings' lists them.")
            }
            NotYourBooking { id } => {
                format!(
                    "Booking {id} is not yours. Only its user or an administrator can change it, and only its user can submit into it."
                )
            }
            TimedOut => {
                format!("The boards did not come free in time. To wait for longer, {to_wait}.")
            }
            Advised { refusal, advice } => format!("{} {advice}", refusal.sentence(name, asker)),
            OverGroupLimit { group, total } => format!(
                "That would take the group {} past the {total} boards that its members may have \
                 together. 'gpulock status' shows who has them.",
                escape(group)
            ),
            OverTime { most } => format!(
                "That is more than your limit on a job's time, which is {}. An administrator can \
                 raise it.",
                in_sentence(most.as_secs())
            ),
            NeverEnough { wanted, possible, choosy, mig_rule } => {
                let which = if *choosy { "of the kind that you ask for " } else { "" };
                let mig = mig_rule.map_or("", |rule| match rule {
                    MigRule::NotForScripts => {
                        " This call takes no MIG instance; 'gpulock run' does."
                    }
                    MigRule::OneAtATime => {
                        " MIG instances are given one at a time, unless --gpu lists them."
                    }
                });
                format!(
                    "You asked for {wanted}, and the boards {which}that can ever be given out \
                     number {possible}.{mig} {SEE_STATUS}"
                )
            }
            HeldByEnclosingJob { wanted, possible, held } => format!(
                "You asked for {wanted} of {possible}, and a job or shell that this command runs \
                 inside of holds {held} of them. {SEE_STATUS}"
            ),
            Blocked { board } => {
                format!("An administrator has taken GPU {board} out of service. {elsewhere}")
            }
            NeedsRecovery { board, action } => {
                format!("GPU {board} is kept back: {}. {elsewhere}", action.reason())
            }
            Excluded { board } => format!(
                "GPU {board} is in boards.exclude. Take it out of the configuration, and reload."
            ),
            Mig { board } => format!(
                "GPU {board} is in MIG mode, and is never given out whole. Take an instance under \
                 {board}/mig."
            ),
            Lost { board } => {
                format!(
                    "GPU {board} is lost: the driver cannot reach it. 'gpulock status' says why."
                )
            }
            Unanswered { board } => {
                format!("The driver has not answered about GPU {board} in time. Try again shortly.")
            }
            TooFew { wanted, available } => format!(
                "You asked for {wanted} and can have {available} now, so you got none. To wait \
                 your turn, {to_wait}."
            ),
            MoreThanExist { wanted, boards } => {
                format!("You asked for {wanted} boards, and this machine has {boards}.")
            }
            OverLimit { limit, owned } if owned.is_empty() => format!(
                "That is more than your limit of boards, which is {limit}. An administrator can \
                 raise it."
            ),
            OverLimit { limit, owned } => format!(
                "That would take you past your limit of boards, which is {limit}: you have \
                 GPU {}. 'gpulock unlock N' gives one back.",
                Index::list(owned)
            ),
            Flood => {
                "You are asking faster than your share of the daemon's time allows. Slow down."
                    .into()
            }
            TooMuchText { most } => format!(
                "The files that you have open hold over {} MiB of text. Close some first.",
                most >> 20
            ),
            Crowded => "The daemon has as many connections as its limit on open files allows. Try \
                        again shortly."
                .into(),
            TooMany { things, most } => {
                format!("You have reached the limit of {most} {things}. Give some up first.")
            }
            NotOwner { board, owner } => format!(
                "GPU {board} belongs to {}. Only they can release it, or an administrator with \
                 'gpulock unlock --force {board}'.",
                name(*owner)
            ),
            JobRunning { board, job: Some(job), .. } => format!(
                "GPU {board} is held by your running job {job}, and is released when that ends. \
                 'gpulock cancel {job}' ends it."
            ),
            JobRunning { board, pid, job: None } => format!(
                "GPU {board} is held by your running job, {}, and is released when that ends.",
                say_pid(pid)
            ),
            NotAdmin { group } => format!(
                "Only administrators may do that: root and the members of the group {group}."
            ),
            NotOpener => "The file was opened by one user and written by another. Let the writer \
                          open it, as in 'echo VALUE | sudo tee FILE'."
                .into(),
            NotYourProcess { pid } => format!("Process {pid} is not yours. Name one of your own."),
            NoSuchProcess { pid } => {
                format!("There is no process {pid}. Name one that is running.")
            }
            SpeaksForAnother => "Only root may speak for another user.".into(),
            OtherNamespace => "Your pid namespace is not the daemon's, so it cannot tell which \
                               process you mean. Write 'for 2h' or 'hog'."
                .into(),
            ReadOnly { name } => format!("The file '{name}' can only be read."),
            NoSuchFile { name } => format!("There is no file '{name}', and none can be made here."),
            FileLock => {
                "A file lock takes no board. Write '1' or 'pid' to the board's 'lock'.".into()
            }
            NoSuchBoard { name } => {
                format!("There is no GPU {}; 'gpulock status' lists them.", quote(name))
            }
            NoSuchJob => "There is no such job.".into(),
            UnknownJob(id) => format!("There is no job {id}; 'gpulock jobs' lists yours."),
            NotYourJob(id) => format!("Job {id} is not yours."),
            NotSubmitted(id) => format!(
                "Job {id} was started by 'gpulock run'. This needs one of 'gpulock submit'."
            ),
            NothingToUpdate(id) => format!(
                "Nothing of job {id} waits. A running job can only get another --time, and 'gpulock \
                 retry' takes these options for one that has ended."
            ),
            NotOneRunning(id, 0) => format!("Job {id} is not running."),
            NotOneRunning(id, count) => format!(
                "Job {id} has {count} tasks running. Name one, as 'gpulock jobs {} --all-tasks' does.",
                id.job
            ),
            NoLonger { refusal, most } => {
                let why = match **refusal {
                    Reserved { board, waiter } => {
                        format!("GPU {board} is promised to {}, who waits.", name(waiter))
                    }
                    ref other => other.sentence(name, asker),
                };
                match most.map(|most| most.as_secs() / 60) {
                    Some(minutes) => format!("{why} The job can have --time {minutes}m at most."),
                    None => format!("{why} The job can have no more time."),
                }
            }
            ForeignProgram => "Only a user themself, outside any container, can set their notify, \
                 and root cannot have one."
                .into(),
            NothingToRetry(id) => format!("Nothing of job {id} has failed or been cancelled."),
            NoEnvironment(id) => format!(
                "Job {id} cannot be retried, since its environment is no longer kept: that goes an \
                 hour after a success, and otherwise after jobs.keep_environment or with a restored \
                 backup. Submit it anew."
            ),
            CannotSubmit(why) => {
                format!("You cannot submit a job: {why}. 'gpulock run' still works.")
            }
            Cancelled { by } => format!("{} has cancelled this job.", name(*by)),
            Slurms { board } => format!(
                "Only Slurm gives out GPU {board}, and takes it back. 'gpulock run --preemptible' \
                 can borrow it while it is idle."
            ),
            FixedShare { board } => {
                format!(
                    "That process already has a share of GPU {board}, which cannot be enlarged."
                )
            }
            Conflict { board } => format!(
                "GPU {board} would have had too many owners, so it was not given out. This is a bug in gpulock."
            ),
            AlreadyLocked { board } => {
                format!("GPU {board} is already locked, by a script or a job of yours.")
            }
            NothingToExtend { board } => format!(
                "You have no timed hold{} to extend. 'gpulock lock --for TIME' takes one.",
                board.map(|board| format!(" on GPU {board}")).unwrap_or_default()
            ),
            BeyondJob { boards } => format!(
                "A job's container can have only that job's boards, which are what '--gpus all' \
                 gives, and this job has GPU {}.",
                Index::list(boards)
            ),
            ContainerRunning { board, program } => format!(
                "GPU {board} is held by your {program}, and is released when that exits, as after 'docker stop'."
            ),
            JobIsStopping => "This job is being stopped, and can start no container.".into(),
            CountOfZero => "The count of boards must be 1 or more.".into(),
            ListTooLong { most } => format!("A list may name {most} boards at most."),
            NotAnAddress { text } => {
                format!("{} is not an address such as name@example.org.", quote(text))
            }
            NoAccount { user } => format!(
                "Uid {user} is a subordinate uid with no account, and has no preferences. Set them \
                 outside the container."
            ),
            Refusal::Invalid(fault) => fault.sentence(),
            InstanceSetting { board } => format!(
                "GPU {board}: an instance has no settings of its own; set them on GPU {}.",
                board.whole()
            ),
            BadValue(why) => format!("{why}."),
            Setting { board, why, .. } => format!("GPU {board}: {why}."),
            After { done, refusal } => {
                format!("{} Already set: {}.", refusal.sentence(name, asker), done.join(", "))
            }
            NoDriver(why) => format!("There is no driver to ask: {why}."),
            NoAccounts(why) => {
                format!("The accounts cannot be read: {why}. Tell an administrator.")
            }
            DriverStuck => "gpulock is paused, but its driver process is stuck in the kernel and \
                            still has the driver open. Only a reboot may end it."
                .into(),
            LookupStalled => "The user database did not say in time which groups you are in. Try \
                              again shortly, or tell an administrator."
                .into(),
            Trouble { doing, why } => {
                format!("Nothing was changed: gpufs cannot {doing} ({why}). Tell an administrator.")
            }
        }
    }
}

impl model::Invalid {
    fn sentence(self) -> String {
        use model::Invalid::*;
        match self {
            OtherTerms(board) => format!(
                "That process already has GPU {board}, and its --time or --preemptible cannot be changed."
            ),
            NotStoppable => {
                "Only a job or a process can have a time limit, or be preemptible.".into()
            }
            NoTime => "A time limit cannot be no time.".into(),
            NoLimit => "The job has no time limit to add to.".into(),
            AlreadyRun(ran) => format!(
                "The job has run for {} already, and --time counts from its start. '--time +1h' adds an hour.",
                in_sentence(ran.as_secs())
            ),
            EarlySignal => {
                "The time of --signal, 60 s unless it is given, must be shorter than the \
                 job's time limit."
                    .into()
            }
            HostTooSmall { asked, all } if asked.cpus > all.cpus => {
                format!("The job asks for {} cores, and this server has {}.", asked.cpus, all.cpus)
            }
            HostTooSmall { asked, all } => format!(
                "The job asks for {} of the host's memory, and this server has {}. '--gpu-memory SIZE' \
                 is for a board's.",
                size::at_least(asked.memory),
                size::at_most(all.memory)
            ),
            PartOfArray(job) => format!(
                "That can only be changed for all of job {job}. Single tasks that run can get another --time."
            ),
            NoArray(job) => format!("Job {job} is no array, so it has no --parallel."),
            SmallBooking(count) => {
                format!("The job asks for more boards than the booking's {count}.")
            }
            BookingBegun => {
                "The booking has begun, so only its end can move, and not into the past. \
                 '--for +1h' adds an hour."
                    .into()
            }
            NoProgram => "notify is the whole path of a program.".into(),
            ShareSize => "A share must be from 1M to 1024T.".into(),
            ShareOfUsedBoard => {
                "A share needs room of its own, so it cannot go with --least-used.".into()
            }
            EmptyBooking => "A booking cannot be for no time.".into(),
            LongNote { most } => format!("A note or a reason may have {most} characters at most."),
            LargeJob { most } => {
                format!(
                    "A job may have {} MiB of arguments, environment and script at most.",
                    most >> 20
                )
            }
            ManyRetries { most } => format!("A job may have {most} retries at most."),
            ManyDependencies { most } => format!("A job may have {most} dependencies at most."),
        }
    }
}

impl model::Exemption {
    pub fn sentence(self, user: Uid) -> String {
        match self {
            Self::Off => format!("uid {user} has set login=off"),
            Self::System => format!("uid {user} is below login.min_uid"),
            Self::NoGroup => format!("uid {user} is in none of login.groups"),
        }
    }
}
