//! A blocking client whose every step, the connect included, ends by one deadline.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};
use nix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;

use crate::protocol::{self, Fault, Reply, Request};

const MAX_REPLY: usize = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub enum Error {
    Unreachable(io::Error),
    TimedOut,
    Malformed(protocol::DecodeError),
    Refused { fault: Fault, message: String },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Unreachable(error) => write!(f, "the daemon cannot be reached: {error}"),
            Error::TimedOut => write!(f, "the daemon did not answer in time"),
            Error::Malformed(why) => write!(f, "the daemon's answer cannot be read: {why}"),
            Error::Refused { message, .. } => f.write_str(message),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::TimedOut,
            _ => Error::Unreachable(error),
        }
    }
}

/// Returns the path of root's socket, which is beside everyone's. Only root can reach it, so no
/// user can crowd it.
pub fn socket_for_root(socket: &Path) -> PathBuf {
    socket.with_extension("root")
}

/// Asks once and waits at most `timeout`.
pub fn call<T: DeserializeOwned>(
    socket: &Path,
    request: &Request,
    timeout: Duration,
) -> Result<T, Error> {
    let deadline = Instant::now() + timeout;
    Conversation::open(socket, request, deadline)?.last(deadline)
}

/// Returns a token that names one request, so that asking again takes no second hold. It has 22
/// bits of pid, then microseconds.
pub fn new_token() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default();
    ((now.as_micros() as u64) << 22) | u64::from(std::process::id())
}

/// A request that has been sent.
pub struct Conversation {
    stream: UnixStream,
    unread: Vec<u8>,
    /// The error with which sending failed. A daemon that refuses the connection says why and
    /// closes it, perhaps before we have sent.
    unsent: Option<io::Error>,
}

impl Conversation {
    pub fn open(socket: &Path, request: &Request, deadline: Instant) -> Result<Self, Error> {
        let line = protocol::encode(request).map_err(|error| Error::Malformed(error.into()))?;
        let stream = connect(socket, deadline)?;
        let unsent = send(&stream, &line, deadline).err();
        Ok(Conversation { stream, unread: Vec::new(), unsent })
    }

    /// Returns the next answer, or `None` if there is none by the deadline.
    pub fn next<T: DeserializeOwned>(&mut self, deadline: Instant) -> Result<Option<T>, Error> {
        loop {
            if let Some(answer) = self.take_answer()? {
                return Ok(Some(answer));
            }
            let Ok(left) = time_left(deadline) else { return Ok(None) };
            self.stream.set_read_timeout(left)?;
            if !self.read_more()? {
                let hung_up = || io::Error::new(ErrorKind::UnexpectedEof, "it hung up");
                return Err(self.unsent.take().unwrap_or_else(hung_up).into());
            }
        }
    }

    /// Returns the next answer, for a caller that gives up at the deadline. From then on the
    /// daemon's write fails, and it takes back what it granted. An answer that came first can still
    /// be read, so the two sides agree on whether there is a hold.
    pub fn last<T: DeserializeOwned>(&mut self, deadline: Instant) -> Result<T, Error> {
        if let Some(answer) = self.next(deadline)? {
            return Ok(answer);
        }
        self.stream.shutdown(Shutdown::Read)?;
        while self.read_more()? {}
        self.take_answer()?.ok_or(Error::TimedOut)
    }

    /// Sends the bytes that the daemon has asked for.
    pub fn send_payload(&mut self, bytes: &[u8], deadline: Instant) -> Result<(), Error> {
        Ok(send(&self.stream, bytes, deadline)?)
    }

    /// Returns the bytes that follow the last answer.
    pub fn payload(mut self, size: usize, deadline: Instant) -> Result<Vec<u8>, Error> {
        let rest = size.saturating_sub(self.unread.len());
        self.stream.set_read_timeout(time_left(deadline)?)?;
        match self.stream.take(rest as u64).read_to_end(&mut self.unread)? == rest {
            true => Ok(self.unread),
            false => Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
        }
    }

    fn take_answer<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') else { return Ok(None) };
        let line: Vec<u8> = self.unread.drain(..=end).collect();
        match protocol::decode(&line).map_err(Error::Malformed)? {
            Reply::Done(value) => Ok(Some(value)),
            Reply::Refused { fault, message } => Err(Error::Refused { fault, message }),
        }
    }

    /// Reads what has arrived, and returns false at the end of the stream.
    fn read_more(&mut self) -> io::Result<bool> {
        let mut chunk = [0; 16 << 10];
        match self.stream.read(&mut chunk) {
            Ok(count) if self.unread.len() + count > MAX_REPLY => {
                Err(io::Error::other("its answer is too long"))
            }
            Ok(count) => {
                self.unread.extend(chunk.iter().take(count));
                Ok(count > 0)
            }
            Err(e) if matches!(e.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }
}

/// Asks like [`call`], but rides out a restart of the daemon: while its socket is there and nobody
/// listens, this asks again, for up to half of `timeout`.
pub fn call_with_retry<T: DeserializeOwned>(
    socket: &Path,
    timeout: Duration,
    request: impl Fn(Duration) -> Request,
) -> Result<T, Error> {
    let start = Instant::now();
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        match call(socket, &request(left), left) {
            Err(Error::Unreachable(error))
                if restarting(&error) && start.elapsed() + RETRY_PAUSE < timeout / 2 =>
            {
                thread::sleep(RETRY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}

/// Returns whether the error means that the daemon was there, and may be back in a moment.
pub fn restarting(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    // To the kernel a timeout of zero means none.
    match deadline.saturating_duration_since(Instant::now()) {
        Duration::ZERO => Err(ErrorKind::TimedOut.into()),
        left => Ok(Some(left)),
    }
}

fn connect(path: &Path, deadline: Instant) -> io::Result<UnixStream> {
    let address = UnixAddr::new(path)?;
    let fd = socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    let stream = UnixStream::from(fd);
    loop {
        // The send timeout also bounds a connect to a daemon whose backlog is full.
        stream.set_write_timeout(time_left(deadline)?)?;
        match socket::connect(stream.as_raw_fd(), &address) {
            Ok(()) => return Ok(stream),
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
}

fn send(stream: &UnixStream, mut bytes: &[u8], deadline: Instant) -> io::Result<()> {
    while !bytes.is_empty() {
        stream.set_write_timeout(time_left(deadline)?)?;
        match socket::send(stream.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL) {
            Ok(count) => bytes = bytes.get(count..).unwrap_or_default(),
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::os::unix::net::UnixListener;

    use super::*;

    const SHORT: Duration = Duration::from_millis(50);

    fn listen() -> (tempfile::TempDir, std::path::PathBuf, UnixListener) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        (dir, path, listener)
    }

    #[test]
    fn a_late_answer_cannot_be_delivered() {
        let (_dir, path, listener) = listen();
        assert!(matches!(call::<()>(&path, &Request::Status {}, SHORT), Err(Error::TimedOut)));
        let (mut late, _) = listener.accept().unwrap();
        assert_eq!(late.write(b"{}\n").unwrap_err().kind(), ErrorKind::BrokenPipe);
    }

    #[test]
    fn a_full_backlog_does_not_block_the_connect() {
        let (_dir, path, listener) = listen();
        socket::listen(&listener, socket::Backlog::new(0).unwrap()).unwrap();
        let _first = UnixStream::connect(&path).unwrap();
        assert!(matches!(call::<()>(&path, &Request::Status {}, SHORT), Err(Error::TimedOut)));
    }

    #[test]
    fn a_patient_call_asks_again_after_a_hang_up() {
        let (_dir, path, listener) = listen();
        let server = thread::spawn(move || {
            drop(listener.accept().unwrap());
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).read_line(&mut String::new()).unwrap();
            stream.write_all(&protocol::encode(&Reply::Done(7)).unwrap()).unwrap();
        });
        let answer = call_with_retry::<u8>(&path, Duration::from_secs(60), |_| Request::Status {});
        assert_eq!(answer.unwrap(), 7);
        server.join().unwrap();
    }
}
