//! Running a job on another host, in two sessions of one ssh connection.
//!
//! The first only locks the boards, so whatever goes wrong with it, nothing has started and no input
//! has been read. The second is the job, with our own standard streams and an exit status that is
//! nobody else's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, IsTerminal, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use common::Index;
use common::protocol::Selectors;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};

use crate::failure::Failure;
use crate::shell::quoted_bytes;

/// Login scripts can print anything, so the boards come after this marker.
const MARK: &str = "gpulock-fleet-locked ";

/// ssh exits with 255 if its command dies of a signal, so a shell stays to say which one. It is bash
/// because dash drops exported functions, such as `module`, from the environment.
const KEEP_STATUS: &str = r#"trap : INT QUIT; "$@"; exit"#;

/// This timeout is for a host that takes the connection and then stalls, as on a hung home directory.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// With a terminal, ssh may be asking for a password.
const LOGIN_TIMEOUT_WITH_PROMPT: Duration = Duration::from_secs(30);

/// Boards that are ours until this is dropped.
pub struct Reservation {
    host: String,
    pub boards: String,
    control: PathBuf,
    master: Child,
    _output: BufReader<PipeReader>,
}

/// Quotes and joins the words for the remote login shell.
fn command_line<'a>(words: impl IntoIterator<Item = &'a OsStr>) -> OsString {
    let quoted: Vec<_> = words.into_iter().map(|word| quoted_bytes(word.as_bytes())).collect();
    OsString::from_vec(quoted.join(&b' '))
}

/// Reads one line by the deadline, and returns false at the end of the output.
fn read_line(
    output: &mut BufReader<PipeReader>,
    line: &mut Vec<u8>,
    deadline: Instant,
) -> io::Result<bool> {
    while !line.ends_with(b"\n") {
        let left = PollTimeout::try_from(deadline.saturating_duration_since(Instant::now()))
            .unwrap_or(PollTimeout::MAX);
        let pipe = PollFd::new(output.get_ref().as_fd(), PollFlags::POLLIN);
        if Instant::now() >= deadline
            || (output.buffer().is_empty() && poll(&mut [pipe], left)? == 0)
        {
            return Err(io::ErrorKind::TimedOut.into());
        }
        match output.by_ref().bytes().next() {
            Some(byte) => line.push(byte?),
            None => return Ok(false),
        }
    }
    Ok(true)
}

fn options(selectors: &Selectors) -> Vec<String> {
    let Selectors { count, boards, model, min_memory, least_used, share: _ } = selectors;
    let options = [
        count.map(|count| format!("--count={count}")),
        (!boards.is_empty()).then(|| format!("--gpu={}", boards.join(","))),
        model.as_ref().map(|model| format!("--model={model}")),
        min_memory.map(|mib| format!("--min-memory={mib}M")),
        least_used.then(|| "--least-used".into()),
    ];
    options.into_iter().flatten().collect()
}

#[derive(Debug, thiserror::Error)]
pub enum ReserveError {
    #[error("cannot run ssh: {0}")]
    NoSsh(#[from] io::Error),
    #[error("ssh has ended without a word")]
    Silence,
    #[error("the login did not get through in {} s", .0.as_secs())]
    TimedOut(Duration),
    /// This is the last that ssh or that host's daemon has said.
    #[error("{0}")]
    Refused(String),
}

impl Reservation {
    pub fn make(host: &str, selectors: &Selectors) -> Result<Self, ReserveError> {
        let control =
            PathBuf::from(format!("/tmp/gpulock-fleet-{:016x}", RandomState::new().hash_one(host)));
        // The login's own board may not suit, and would count against a limit. The new hold is the
        // session's, which lasts until `cat` finds our end of its input closed.
        let script = format!(
            r#"gpulock unlock --login; boards=$(gpulock lock "$@") && echo && echo "{MARK}$boards" && exec cat"#
        );
        let options = options(selectors);
        let words = ["exec", "sh", "-c", &script, "sh"]
            .into_iter()
            .chain(options.iter().map(String::as_str));
        let start = || -> io::Result<_> {
            let (output, both) = io::pipe()?;
            let mut ssh = Command::new("ssh");
            ssh.args(["-T", "-M", "-oControlPersist=no", "-oConnectTimeout=5", "-S"])
                .arg(&control)
                .args(["--", host]);
            ssh.arg(command_line(words.map(OsStr::new)))
                .stdin(Stdio::piped())
                .stdout(both.try_clone()?)
                .stderr(both);
            Ok((ssh.spawn()?, BufReader::new(output)))
        };
        let (mut master, mut output) = start()?;

        let (mut line, mut last) = (Vec::new(), ReserveError::Silence);
        let timeout =
            if File::open("/dev/tty").is_ok() { LOGIN_TIMEOUT_WITH_PROMPT } else { LOGIN_TIMEOUT };
        let deadline = Instant::now() + timeout;
        loop {
            match read_line(&mut output, &mut line, deadline) {
                Ok(true) => {}
                Ok(false) => break,
                Err(_) => {
                    last = ReserveError::TimedOut(timeout);
                    let _ = master.kill();
                    break;
                }
            }
            let text = String::from_utf8_lossy(line.trim_ascii()).into_owned();
            let list = text
                .strip_prefix(MARK)
                .filter(|list| list.split(',').all(|it| it.parse::<Index>().is_ok()));
            if let Some(boards) = list {
                return Ok(Reservation {
                    host: host.into(),
                    boards: boards.into(),
                    control,
                    master,
                    _output: output,
                });
            }
            if !text.is_empty() {
                last = ReserveError::Refused(text.trim_start_matches("gpulock: ").into());
            }
            line.clear();
        }
        let _ = master.wait();
        let _ = fs::remove_file(control);
        Err(last)
    }

    pub fn run(
        self,
        command: &[OsString],
        least_used: bool,
        time: Option<Duration>,
    ) -> Result<(), Failure> {
        // Labs share their home directories. Where there is no such directory, cd says so.
        let mut line = env::current_dir()
            .map_or(OsString::new(), |dir| command_line(["cd".as_ref(), dir.as_os_str()]));
        line.push(if line.is_empty() { "" } else { "; " });
        let shell = ["exec", "bash", "--norc", "-c", KEEP_STATUS, "gpulock"];
        let time = time.map(|time| format!("--time={}ms", time.as_millis()));
        let run = shell
            .into_iter()
            .chain(["gpulock", "run", "--gpu", &self.boards])
            .chain(least_used.then_some("--least-used"))
            .chain(time.as_deref())
            .chain(["--"]);
        line.push(command_line(run.map(OsStr::new).chain(command.iter().map(OsString::as_os_str))));

        // With a terminal there, Ctrl-C reaches the job.
        let interactive = io::stdout().is_terminal() && tcgetpgrp(io::stdin()) == Ok(getpgrp());
        let mut ssh = Command::new("ssh");
        ssh.args([
            if interactive { "-t" } else { "-T" },
            "-oLogLevel=ERROR",
            "-oControlMaster=no",
            "-S",
        ])
        .arg(&self.control);
        let mut job = ssh.args(["--", &self.host]).arg(line).spawn()?;

        let signals =
            SigSet::from_iter([Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
        signals.thread_block().map_err(io::Error::from)?;
        loop {
            match job.try_wait()?.map(|status| status.code().or(status.signal().map(|it| 128 + it)))
            {
                Some(Some(0)) => return Ok(()),
                Some(code) => return Err(Failure::ExitStatus(code.unwrap_or(255) as u8)),
                None => {}
            }
            if let Some(signal) = signals.wait().ok().filter(|signal| *signal != Signal::SIGCHLD) {
                let _ = kill(Pid::from_raw(job.id().cast_signed()), signal);
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let _ = self.master.kill().and_then(|()| self.master.wait());
        let _ = fs::remove_file(&self.control);
    }
}
