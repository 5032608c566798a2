//! A blocking client whose every step, the connect included, ends by one deadline.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};
use serde::de::DeserializeOwned;

use crate::protocol::{self, Fault, Reply, Request};

const MAX_REPLY: usize = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub enum Error {
    Unreachable(io::Error),
    TimedOut,
    Garbled(String),
    Refused { fault: Fault, message: String },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Unreachable(error) => write!(f, "the daemon cannot be reached: {error}"),
            Error::TimedOut => write!(f, "the daemon did not answer in time"),
            Error::Garbled(why) => write!(f, "the daemon's answer cannot be read: {why}"),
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

/// Asks once and waits at most `timeout`.
pub fn call<T: DeserializeOwned>(
    socket: &Path,
    request: &Request,
    timeout: Duration,
) -> Result<T, Error> {
    let deadline = Instant::now() + timeout;
    let line = protocol::encode(request).map_err(|error| Error::Garbled(error.to_string()))?;
    let stream = connect(socket, deadline)?;
    // A daemon that refuses the connection says why and closes it, perhaps before we have sent.
    let sent = send(&stream, &line, deadline);
    let answer = receive(&stream, deadline).map_err(|error| sent.err().unwrap_or(error))?;
    match protocol::decode(&answer).map_err(Error::Garbled)? {
        Reply::Done(value) => Ok(value),
        Reply::Refused { fault, message } => Err(Error::Refused { fault, message }),
    }
}

/// Like [`call`], but rides out a restart of the daemon: while its socket is there and nobody
/// listens, asks again, for up to half of `timeout`.
pub fn call_patiently<T: DeserializeOwned>(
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

fn restarting(error: &io::Error) -> bool {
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

fn receive(mut stream: &UnixStream, deadline: Instant) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    let mut chunk = [0; 8192];
    let mut gave_up = false;
    while !line.ends_with(b"\n") {
        match time_left(deadline) {
            Ok(left) => stream.set_read_timeout(left)?,
            // From here on the daemon's write fails, and it takes back what it granted. An answer
            // that came first can still be read, so the two sides agree on whether there is a hold.
            Err(_) => {
                stream.shutdown(Shutdown::Read)?;
                gave_up = true;
            }
        }
        match stream.read(&mut chunk) {
            Ok(0) if gave_up => return Err(ErrorKind::TimedOut.into()),
            Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up")),
            Ok(count) if line.len() + count > MAX_REPLY => {
                return Err(io::Error::other("its answer is too long"));
            }
            Ok(count) => line.extend(chunk.iter().take(count)),
            Err(e) if matches!(e.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(line)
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
        let answer = call_patiently::<u8>(&path, Duration::from_secs(60), |_| Request::Status {});
        assert_eq!(answer.unwrap(), 7);
        server.join().unwrap();
    }
}
