//! Checking that this machine's CUDA obeys the library that steers programs.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::thread;
use std::time::Duration;

use common::protocol::{self, Reply};
use common::status::{BoardStatus, DriverState, Mode, State, Status};
use common::steering::{Boards, INJECTION, LIBRARY, Published, Steered, is_ours};
use common::{DEVICES, MARK};

use super::{Report, programs};

/// Without persistence mode, CUDA takes seconds for each board.
const TIMEOUT: Duration = Duration::from_secs(60);
const NO_BOARD: &str = "GPU-ffffffff-ffff-ffff-ffff-ffffffffffff";

pub fn check(report: &mut Report, socket: &Path, status: &Status) {
    let Some(library) = Published::read(socket).and_then(|it| it.library) else {
        let fix = format!("set enforce.mode = \"steer\", and see that {LIBRARY} is installed");
        return report.warn(
            "steering",
            "a program that names a colleague's board lands on it",
            fix,
        );
    };
    let cure = "run 'eval \"$(gpulock env)\"'";
    match crate::environment::variable(INJECTION) {
        Some(other) if !is_ours(Some(&other)) => {
            let what = format!("{INJECTION} names {other}, so your programs are not steered");
            report.warn(
                "steering",
                what,
                format!("where that library is not needed, unset it and {cure}"),
            );
        }
        None if crate::environment::variable(MARK).is_some()
            && !nix::unistd::geteuid().is_root() =>
        {
            let what = format!("this session has no {INJECTION}, so its programs are not steered");
            report.warn("steering", what, cure);
        }
        _ => {}
    }
    let user = nix::unistd::geteuid().as_raw();
    let whole = |it: &&BoardStatus| {
        !it.index.is_instance() && it.readings.mig != Some(true) && it.state != State::Lost
    };
    let may_open =
        |it: &&BoardStatus| status.enforcement != Mode::Deny || user == 0 || it.is_owned_by(user);
    let boards = || status.boards.iter().filter(whole);
    let given = boards().filter(may_open).max_by_key(|it| (it.is_owned_by(user), !it.lock));
    let Some(given) =
        given.filter(|_| !status.simulated && status.driver.state == DriverState::Ready)
    else {
        return;
    };
    let named = boards().find(|it| it.index != given.index).and_then(|it| it.uuid.as_deref());
    let (uuid, index) = (given.uuid.clone().unwrap_or_default(), given.index);
    let digits = uuid.trim_start_matches("GPU-").replace('-', "");
    match see(&library, named.unwrap_or(NO_BOARD), uuid).as_deref().map(str::trim) {
        Ok(seen) if seen.strip_prefix("sees ") == Some(&digits) => {
            report.fine("steering", format!("CUDA obeys: a program that named another board saw only GPU {index}"))
        }
        Ok(seen) if seen.starts_with("sees") => report.fault(
            "steering",
            format!("CUDA does not obey the library: a program that was led to GPU {index} saw other boards, or none"),
            "set enforce.mode = \"deny\" or \"warn\", and send the file of 'gpulock doctor --report'",
        ),
        failure => report.warn(
            "steering",
            format!("CUDA could not be tried: {}", failure.map_or_else(|it| it.to_string(), String::from)),
            "install the driver's libcuda.so.1",
        ),
    }
}

/// Starts CUDA in a child that names one board. We answer its library in the daemon's place, so that no
/// hold is taken, and so that it works for root and on a full server too.
fn see(library: &str, named: &str, given: String) -> io::Result<String> {
    let dir = tempfile::tempdir()?;
    let socket = dir.path().join("socket");
    let listener = UnixListener::bind(&socket)?;
    thread::spawn(move || {
        let (mut stream, _) = listener.accept()?;
        BufReader::new(&stream).read_line(&mut String::new())?;
        let boards = Steered::Boards(Boards { devices: given, ..Boards::default() });
        stream.write_all(&protocol::encode(&Reply::Done(boards))?)
    });
    let mut child = programs::gpufs();
    child.arg("--cuda-devices").env(INJECTION, library).env(DEVICES, named);
    programs::output(child.env("GPULOCK_SOCKET", socket), TIMEOUT)
}
