//! `gpulock logs`. A log is read with the reader's own rights, and never by the daemon.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use common::jobs::{Job, JobState, Selection};
use common::protocol::{Fault, Request};
use common::text::{escape, shorten};
use nix::fcntl::OFlag;

use crate::failure::{Failure, say};

const FOLLOW_PAUSE: Duration = Duration::from_millis(100);
const ASK_PERIOD: Duration = Duration::from_millis(500);
/// The end of a log is this many of the lines in its last bytes.
const TAIL: (usize, u64) = (10, 16 << 10);

/// A FIFO in the log's place would make the reader wait.
fn open(path: &str) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits())
        .open(path)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

/// Returns a log's last lines, safe to show. Of a line that a progress bar has rewritten, it is the last version.
fn tail(path: &str) -> io::Result<Vec<String>> {
    let (mut file, mut bytes) = (open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL.1)))?;
    file.take(TAIL.1).read_to_end(&mut bytes)?;
    let last_version = |line: &[u8]| {
        let line = line.rsplit(|byte| *byte == b'\r').find(|part| !part.is_empty())?;
        Some(shorten(&escape(line).replace("\\x09", "    "), 300))
    };
    let mut lines =
        Vec::from_iter(bytes.rsplit(|byte| *byte == b'\n').filter_map(last_version).take(TAIL.0));
    lines.reverse();
    Ok(lines)
}

/// Returns the end of a task's standard error, or else of its log.
pub fn tail_of(task: &Job) -> Vec<String> {
    let tails = task.error_log.iter().chain(&task.log).flat_map(|path| tail(path));
    tails.filter(|_| task.tries > 0).find(|lines| !lines.is_empty()).unwrap_or_default()
}

pub fn run(socket: &Path, id: Selection, follow: bool) -> Result<(), Failure> {
    let job = super::submitted(socket, id)?;
    if job.log.is_none() {
        return Err(Failure::Message(
            Fault::NotAllowed.exit_code(),
            match [0, job.uid].contains(&nix::unistd::getuid().as_raw()) {
                true => format!("Where job {id} has its log is no longer on record."),
                false => format!("Job {id} is not yours."),
            },
        ));
    }
    if job.tasks.is_none() {
        return print(socket, job, follow);
    }
    // An array's logs come one after another. Tasks may share one.
    let mut tasks = super::list::all_tasks(socket, id, Request::Tasks)?;
    tasks.retain(|task| task.tries > 0 || (follow && task.state == JobState::Waiting));
    if tasks.is_empty() {
        say(&format!("no task of job {id} has started."));
    }
    if tasks.len() > 1 && tasks.iter().all(|task| task.log == job.log) {
        return print(socket, job, follow);
    }
    let mut outcome = Ok(());
    for task in tasks {
        crate::ask::print(&format!("==> {} <==\n", task.id))?;
        match print(socket, task, follow) {
            Err(Failure::Message(_, why)) => {
                outcome = Err(Failure::Silent).inspect_err(|_| say(&why))
            }
            other => other?,
        }
    }
    outcome
}

fn print(socket: &Path, mut job: Job, follow: bool) -> Result<(), Failure> {
    let (path, mut asked) = (job.log.clone().unwrap_or_default(), Instant::now());
    let (mut log, mut errors) = (None, None);
    loop {
        let is_last_look = !follow || job.state.is_finished();
        match log.take().map_or_else(|| open(&path), Ok) {
            Ok(file) => copy_new(log.insert(file), io::stdout())?,
            Err(error) if error.kind() == ErrorKind::NotFound && !is_last_look => {}
            Err(error) if error.kind() == ErrorKind::NotFound && job.state == JobState::Waiting => {
                say(&format!("job {} has not started yet. With -f this waits for it.", job.id));
                return Ok(());
            }
            Err(error)
                if error.kind() == ErrorKind::NotFound
                    && job.state == JobState::Running
                    && job.seconds < 2 =>
            {
                return Ok(());
            }
            Err(error) => {
                let why = format!("{}: {error}. {}", escape(&path), job.reason.unwrap_or_default());
                return Err(Failure::Message(1, why.trim_end().into()));
            }
        }
        errors = errors.or_else(|| open(job.error_log.as_ref()?).ok());
        errors.as_mut().map_or(Ok(()), |file| copy_new(file, io::stderr()))?;
        if is_last_look {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_PAUSE);
        if asked.elapsed() > ASK_PERIOD || log.is_none() {
            (job, asked) = (super::look_again(socket, job.id)?, Instant::now());
        }
    }
}

fn copy_new(log: &mut File, mut to: impl Write) -> io::Result<()> {
    // Its user may have emptied it.
    if log.metadata()?.len() < log.stream_position()? {
        log.rewind()?;
    }
    io::copy(log, &mut to)?;
    to.flush()
}
