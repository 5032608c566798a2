//! `gpulock submit`.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use common::client::{self, Conversation, Error};
use common::jobs::{
    Dependency, JobId, JobState, Mail, Receipt, Script, Selection, Selections, Submission, TaskId,
    Terms, Wish, log_path,
};
use common::protocol::{Fault, Request};
use common::text::escape;
use nix::sys::stat::{Mode, umask};

use super::args::Submit;
use super::log_names::{self, Naming};
use super::sbatch::{self, variables};
use super::script::{self, Copy};
use super::{named_files, payload};
use crate::ask::{self, LONG_TIMEOUT};
use crate::failure::{Failure, say};
use crate::{handoff, run};

/// With `--no-wait` a job has this long to get boards that are changing hands.
const NO_WAIT: Duration = Duration::from_secs(2);

pub fn run(socket: &Path, mut options: Submit) -> Result<(), Failure> {
    let copy = if options.wrap.is_some() { None } else { script::find(&options.command)? };
    if let Some(Copy { directives: Some(directives), source, .. }) = &copy {
        options = sbatch::with_directives(directives, source)?;
    }
    let (quiet, no_wait, waits) = (options.waiting.quiet, options.waiting.no_wait, options.wait);
    let ignored = Vec::from_iter(options.slurm.ignored.0.iter().map(|name| format!("--{name}")));
    let (asked, payload) = prepare(socket, options, copy)?;
    if !quiet && !ignored.is_empty() {
        say(&format!("on one server these mean nothing, and are ignored: {}.", ignored.join(", ")));
    }
    let (job, mut conversation) = send(socket, &Request::Submit(asked.clone().into()), &payload)?;
    if no_wait {
        await_start(socket, job)?;
    }
    ask::print(&format!("{job}\n"))?;
    let is_watched = !quiet && io::stderr().is_terminal();
    if let Ok(Receipt { job: stored, must_wait, edited }) =
        conversation.last(Instant::now() + LONG_TIMEOUT)
    {
        let reason = stored.reason.as_deref().unwrap_or_default();
        if stored.state == JobState::Cancelled {
            say(&format!("job {job} is cancelled. {reason}"));
        } else if !quiet && !no_wait && must_wait {
            say(&format!("job {job} waits. {reason}"));
        }
        if let Some((earlier, path)) = edited {
            say(&format!(
                "job {earlier} still waits, and will use {} as it is now: that has changed since its \
                 submission. 'gpulock submit < SCRIPT' copies a script.",
                named_files::shown(&path, &asked.directory)
            ));
        }
        if is_watched && asked.wish.time_ms.is_none() && stored.state != JobState::Cancelled {
            run::tell_of_limit(stored.time_seconds);
        }
    }
    if is_watched && io::stdout().is_terminal() {
        let task = TaskId { job, index: asked.array.map(|array| array.outline().0) };
        let log = escape(log_path(&asked.log, task));
        say(&format!("the log of {task} is {log}. 'gpulock jobs' shows how it goes."));
    }
    if waits { super::wait::run(socket, vec![Selection::whole(job)]) } else { Ok(()) }
}

fn current_directory() -> Result<PathBuf, Failure> {
    env::current_dir().map_err(|error| Failure::usage(format!("the current directory: {error}")))
}

/// Checks all that can be checked here, and returns the job with its payload.
fn prepare(
    socket: &Path,
    options: Submit,
    copy: Option<Copy>,
) -> Result<(Submission, Vec<u8>), Failure> {
    let Submit { choice, consent, terms, waiting, array, slurm, .. } = options;
    let is_slurms = copy.as_ref().is_some_and(|it| it.directives.is_some());
    let layout = slurm.lay_out(choice.selectors(Vec::new()), terms.terms().host);
    let mut environment = variables::inherited(socket);
    slurm.export.iter().for_each(|list| variables::export(&mut environment, list));
    if is_slurms {
        environment.retain(|name, _| !name.as_encoded_bytes().starts_with(b"SLURM_"));
        environment.insert("SLURM_SUBMIT_DIR".into(), current_directory()?.into());
        environment.extend(layout.variables.into_iter().map(|(name, it)| (name.into(), it.into())));
    }
    if let Some(directory) = options.chdir {
        env::set_current_dir(&directory).map_err(|error| {
            Failure::usage(format!(
                "--chdir {}: {error}",
                escape(directory.as_os_str().as_encoded_bytes())
            ))
        })?;
        environment.insert("PWD".into(), current_directory()?.into());
    }
    let directory = current_directory()?;

    let wrapped = options.wrap.map(|line| ["sh".into(), "-c".into(), line].to_vec());
    let (name, shown, command): (String, String, Vec<OsString>) = match (&copy, wrapped) {
        (Some(copy), _) => (copy.name.clone(), copy.shown.clone(), copy.command.clone()),
        (_, Some(command)) => ("wrap".into(), run::line_of(&command), command),
        _ => (run::name_of(&options.command[0]), run::line_of(&options.command), options.command),
    };
    check(&command[0], copy.as_ref())?;
    handoff::find(&command).inspect(|server| say(&server.warning()));
    let name = options.name.filter(|name| !name.trim().is_empty()).unwrap_or(name);

    let naming = Naming { name: &name, is_array: array.is_some(), is_slurms, step: None };
    let log = |typed: &Path| {
        let pattern = Path::new(&as_text(&directory)?.replace('%', "%%"))
            .join(naming.pattern(as_text(typed)?)?);
        log_names::check(as_text(&pattern)?, array.as_ref().map(|array| array.outline().0))?;
        Ok::<_, Failure>(as_text(&pattern)?.to_owned())
    };
    let (log, error_log) = (
        log(options.output.as_deref().unwrap_or(Path::new(naming.default())))?,
        options.error.as_deref().map(log).transpose()?,
    );

    let depend = |ids, needs_success| {
        let each = move |on| Dependency { on, needs_success, needs_failure: false };
        Selections::flatten(ids).into_iter().map(each)
    };
    let slurms = options.dependency.unwrap_or_default();
    let mut after =
        Vec::from_iter(depend(options.after, true).chain(depend(options.after_any, false)));
    after.extend(slurms.jobs);
    if slurms.singleton {
        let all = super::list::all_jobs(socket, false, None)?.into_iter();
        let alike =
            all.rev().find(|job| job.submitted && job.name == name && !job.state.is_finished());
        after.extend(alike.map(|job| Dependency {
            on: job.id,
            needs_success: false,
            needs_failure: false,
        }));
    }

    let text = copy.as_ref().map_or(&[][..], |copy| &copy.text);
    let payload = [&payload::pack(&command, environment.into_iter()), text].concat();
    let milliseconds = |span: Duration| span.as_millis() as u64;
    let warning = terms.signal.or(slurm.slurm_signal);
    let wish = Wish {
        selectors: layout.selectors,
        time_ms: consent.time.map(milliseconds),
        preemptible: consent.preemptible,
        terms: Terms { host: layout.host, warning, booking: options.booking, first: 0 },
    };
    let address = options.mail_user.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    let mail = options.mail_type.or_else(|| {
        (address.is_some() && !is_slurms).then(|| Mail { end: true, ..Mail::default() })
    });
    let submission = Submission {
        token: client::new_token(),
        wish,
        command: shown,
        directory: as_text(&directory)?.into(),
        error_log: error_log.filter(|it| *it != log),
        log,
        umask: umask(Mode::empty()).bits(),
        after,
        retries: options.retries,
        timeout_ms: waiting.timeout.or(waiting.no_wait.then_some(NO_WAIT)).map(milliseconds),
        bytes: payload.len(),
        script: copy.as_ref().map(|copy| Script { bytes: text.len(), at: copy.at, is_slurms }),
        files: named_files::find(&directory, &command, text),
        held: options.hold,
        begin: options.begin,
        mail: mail.map(|mail| Mail { address, ..mail }),
        name,
        array,
    };
    Ok((submission, payload))
}

/// A file that is no program may be a script that has no `#SBATCH` lines, and so is not copied by itself.
fn check(program: &OsString, copy: Option<&Copy>) -> Result<(), Failure> {
    run::check(program).map_err(|failure| match (failure, copy) {
        (Failure::Message(code, why), Some(Copy { source, .. })) => {
            let why = why.lines().next().unwrap_or_default();
            Failure::Message(code, format!("{source} needs {why}"))
        }
        (Failure::Message(code, why), None) if Path::new(program).is_file() => {
            let file = run::line_of(std::slice::from_ref(program));
            Failure::Message(
                code,
                format!("{why}\nIf it is a script, 'gpulock submit < {file}' runs a copy."),
            )
        }
        (failure, _) => failure,
    })
}

/// Asking again with the same token finds the same job, so a restart of the daemon makes no second one.
fn send(socket: &Path, request: &Request, payload: &[u8]) -> Result<(JobId, Conversation), Error> {
    let mut is_sent = false;
    let outcome = super::insist(|| {
        let deadline = Instant::now() + 2 * LONG_TIMEOUT;
        let mut conversation = Conversation::open(socket, request, deadline)?;
        conversation.last::<()>(deadline)?;
        conversation.send_payload(payload, deadline)?;
        is_sent = true;
        Ok((conversation.last(deadline)?, conversation))
    });
    if is_sent && matches!(outcome, Err(Error::Unreachable(_) | Error::TimedOut)) {
        say(
            "the job may have been stored all the same. Look at 'gpulock jobs' before you submit it again.",
        );
    }
    outcome
}

fn await_start(socket: &Path, job: JobId) -> Result<(), Failure> {
    let begun = Instant::now();
    loop {
        match super::look_again(socket, Selection::whole(job))? {
            job if job.tries > 0 => return Ok(()),
            job if job.state == JobState::Waiting => super::pause(begun),
            job => {
                let why =
                    format!("job {} has not started. {}", job.id, job.reason.unwrap_or_default());
                return Err(Failure::Message(Fault::Busy.exit_code(), why));
            }
        }
    }
}

fn as_text(path: &Path) -> Result<&str, Failure> {
    let why = || {
        format!(
            "{} is not UTF-8, as a job's directory and log must be",
            escape(path.as_os_str().as_encoded_bytes())
        )
    };
    path.to_str().ok_or_else(|| Failure::usage(why()))
}
