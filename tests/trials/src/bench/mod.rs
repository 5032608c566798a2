//! `make bench`: each figure beside its peer's, from the same run and the same stand-in library.

mod lingering;
mod load;
mod steering;
mod timing;

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use common::client::{Conversation, new_token};
use common::protocol::{Lock, Request, Selectors, Turn, Unlock, Until, Which};
use timing::{ALICE, Target, as_user, compare, medians, row, run_time};

use crate::daemon::{Daemon, STAND_IN, resident, until};

const BOARDS: &str = "8";
const PEERS: &str = "/run/world/extra/peers";
const WATCHED: Duration = Duration::from_secs(30);
const SETTLE: Duration = Duration::from_millis(10);

pub fn run(only: &[&str]) {
    let parts: [(&str, fn()); 13] = [
        ("pam", pam),
        ("status", status),
        ("run", job),
        ("steering", steering::cost),
        ("hand-over", hand_over),
        ("read", read),
        ("scale", load::scale),
        ("queue", load::queue),
        ("flood", load::flood),
        ("idle", idle),
        ("lingering", lingering::cost),
        ("calls", calls),
        ("report", report),
    ];
    println!("| Work | gpulock | Beside | Ratio | Target | |\n|---|---|---|---|---|---|");
    parts
        .into_iter()
        .filter(|(name, _)| only.is_empty() || only.contains(name))
        .for_each(|(_, part)| part());
}

fn daemon(name: &str) -> Daemon {
    Daemon::start(name, BOARDS, |_| {})
}

fn peer(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new("/usr/bin/python3");
    command.arg(format!("{PEERS}/bin/{program}")).args(arguments).env("PYTHONPATH", PEERS);
    command.env("LD_LIBRARY_PATH", STAND_IN).env("GPUSIM_SCENARIO", BOARDS);
    command
}

fn login_time(service: &str) -> Duration {
    run_time(Command::new("/usr/bin/pamtester").args([
        service,
        "alice",
        "open_session",
        "close_session",
    ]))
}

/// Checks the daemon's log for the logins. The module succeeds whatever happens, so only the log
/// can show that it did its work.
fn assert_logins(daemon: &Daemon, at_least: usize) {
    let log = || fs::read_to_string(daemon.dir.join("log")).unwrap();
    until("each login has had a board", || log().matches(r#""why":"logout""#).count() >= at_least);
}

fn pam() {
    let daemon = daemon("pam");
    fs::write("/etc/pam.d/permit", "session required pam_permit.so\n").unwrap();
    let [ours, theirs] = medians(500, [&mut || login_time("pam"), &mut || login_time("permit")]);
    assert_logins(&daemon, 550);
    compare("PAM open and close", ours, "`pam_permit`", theirs, Target::AtMost(1.25));
}

fn status() {
    let daemon = daemon("status");
    let [ours, gpustat, nvitop] = as_user(ALICE, || {
        medians(
            30,
            [
                &mut || run_time(&mut daemon.gpulock("status")),
                &mut || run_time(&mut peer("gpustat", &[])),
                &mut || run_time(&mut peer("nvitop", &["-1"])),
            ],
        )
    });
    compare("`gpulock status`", ours, "`gpustat`", gpustat, Target::Faster(50.0));
    compare("The same", ours, "`nvitop -1`", nvitop, Target::Faster(80.0));
}

fn job() {
    let daemon = daemon("run");
    let mut ours = || run_time(&mut daemon.gpulock("run -- true"));
    let mut flock = || run_time(Command::new("/usr/bin/flock").args(["/tmp/run.lock", "true"]));
    let mut nvisel = || run_time(&mut peer("nvisel", &["-n", "1"]));
    let [with_nvisel, nvisel] = as_user(ALICE, || medians(30, [&mut ours, &mut nvisel]));
    let [with_flock, flock] = as_user(ALICE, || medians(500, [&mut ours, &mut flock]));
    compare("`gpulock run -- true`", with_nvisel, "`nvisel -n 1`", nvisel, Target::None);
    compare("The same", with_flock, "`flock FILE true`", flock, Target::AtMost(1.1));
}

/// Times a hand-over. The holder is another user's `sleep`. The waiter is a thread of ours, so that
/// no program's start is added to both sides.
fn hand_over() {
    fn kill_holder(mut holder: Command, wait: impl FnOnce() + Send) -> Duration {
        let mut holder = as_user(ALICE, || holder.spawn().unwrap());
        let name = format!("/proc/{}/comm", holder.id());
        until("the holder holds", || fs::read(&name).unwrap() == b"sleep\n");
        let (killed, granted) = thread::scope(|scope| {
            let waiter = scope.spawn(|| {
                wait();
                Instant::now()
            });
            thread::sleep(SETTLE);
            let killed = Instant::now();
            holder.kill().unwrap();
            (killed, waiter.join().unwrap())
        });
        holder.wait().unwrap();
        granted.checked_duration_since(killed).expect("the waiter did not wait")
    }

    let daemon = daemon("hand-over");
    let (socket, timeout) = (daemon.socket(), Duration::from_secs(60));
    let mut ours = || {
        let selectors = Selectors { boards: vec!["0".into()], ..Selectors::default() };
        let lock = Lock { wait: true, ..Lock::new(selectors, Until::Hog, new_token(), "") };
        let time = kill_holder(daemon.gpulock("run -q --gpu 0 -- sleep 600"), || {
            let deadline = Instant::now() + timeout;
            let mut turns = Conversation::open(&socket, &Request::Lock(lock), deadline).unwrap();
            while !matches!(turns.last(deadline).unwrap(), Turn::Granted(_)) {}
        });
        let unlock = Request::Unlock(Unlock { boards: vec![], which: Which::Mine });
        common::client::call::<Vec<u32>>(&socket, &unlock, timeout).unwrap();
        time
    };
    let mut flock = || {
        let mut holder = Command::new("flock");
        holder.args(["--no-fork", "/tmp/hand-over.lock", "sleep", "600"]);
        kill_holder(holder, || File::open("/tmp/hand-over.lock").unwrap().lock().unwrap())
    };
    let [ours, flock] = medians(200, [&mut ours, &mut flock]);
    compare(
        "SIGKILL of a holder, until the next waiter is granted",
        ours,
        "`flock`",
        flock,
        Target::AtMost(10.0),
    );
}

fn read() {
    const BATCH: u32 = 200;
    fn read_time(mount: &Path) -> Duration {
        let (file, begun) = (mount.join("0/temperature"), Instant::now());
        (0..BATCH)
            .for_each(|_| assert!(File::open(&file).unwrap().read(&mut [0; 64]).unwrap() > 0));
        begun.elapsed() / BATCH
    }

    let boards = "[[board]]\n".repeat(BOARDS.parse().unwrap());
    fs::write("/run/hung.toml", &boards).unwrap();
    let (answering, hung) = (daemon("read"), Daemon::start("hung", "/run/hung.toml", |_| {}));
    fs::create_dir("/run/bare").unwrap();
    let mut bare =
        Command::new(env::current_exe().unwrap()).args(["bare-fs", "/run/bare"]).spawn().unwrap();
    until("the bare file system is mounted", || Path::new("/run/bare/0/temperature").exists());
    let mut ours = || read_time(&answering.dir.join("gpus"));

    let [with_bare, theirs] =
        as_user(ALICE, || medians(300, [&mut ours, &mut || read_time("/run/bare".as_ref())]));
    compare(
        "Open, read and close `0/temperature`",
        with_bare,
        "bare FUSE",
        theirs,
        Target::AtMost(1.2),
    );
    bare.kill().and_then(|()| bare.wait()).unwrap();

    fs::write("/run/hung.toml", format!("driver.hang = true\n{boards}")).unwrap();
    until("the driver hangs", || hung.status().sample_age.is_none_or(|age| age > 2.0));
    let [hanging, usual] =
        as_user(ALICE, || medians(300, [&mut || read_time(&hung.dir.join("gpus")), &mut ours]));
    compare(
        "The same while the driver hangs",
        hanging,
        "while it answers",
        usual,
        Target::AtMost(1.2),
    );
}

fn idle() {
    let daemon = daemon("idle");
    let mut gpustat = peer("gpustat", &["--interval", "1"]).stdout(Stdio::null()).spawn().unwrap();
    thread::sleep(Duration::from_secs(3));
    let theirs = resident(gpustat.id());
    assert!(gpustat.try_wait().unwrap().is_none(), "gpustat has failed");
    gpustat.kill().and_then(|()| gpustat.wait()).unwrap();

    let (percent, ours) = (daemon.percent_of_core(WATCHED), daemon.resident());
    let show = |kib: u64| format!("{:.1} MiB", kib as f64 / 1024.0);
    row(
        "Resident memory of the daemon and its child, idle",
        show(ours),
        format!("`gpustat`: {}", show(theirs)),
        ours as f64 / theirs as f64,
        Target::AtMost(0.5),
    );
    row(
        "Their use of a core, idle",
        format!("{percent:.3}%"),
        "0.2%".into(),
        percent / 0.2,
        Target::AtMost(1.0),
    );
}

/// Counts the calls to the driver, beside those of the first release, which read everything in each
/// sample.
fn calls() {
    const TRACE: &str = "/run/calls.trace";
    let _daemon = Daemon::start("calls", BOARDS, |gpufs| _ = gpufs.env("GPUSIM_TRACE", TRACE));
    thread::sleep(Duration::from_secs(3));
    let before = fs::read(TRACE).unwrap().len();
    thread::sleep(WATCHED);
    let trace = fs::read_to_string(TRACE).unwrap().split_off(before);
    let board_seconds = WATCHED.as_secs_f64() * BOARDS.parse::<f64>().unwrap();
    for (work, part, everything, most) in [
        ("NVML calls for each idle board and second", "nvml", 19.0, 0.5),
        ("Of those, lists of processes", "RunningProcesses", 3.0, 0.2),
    ] {
        let ours = trace.lines().filter(|call| call.contains(part)).count() as f64 / board_seconds;
        let beside = format!("reading all each second: {everything}");
        row(work, format!("{ours:.2}"), beside, ours / everything, Target::AtMost(most));
    }
}

/// Times a report on a year in each hour of which four of 40 users have each board and ten wait.
fn report() {
    const YEAR: &str = r#"
import random, sqlite3, time
db, now = sqlite3.connect("/run/report/data/accounts.sqlite"), int(time.time()) // 3600 * 3600
for hour in range(now - 365 * 86400, now, 3600):
    db.execute("INSERT INTO hours VALUES (?, date(?1, 'unixepoch'))", [hour])
    rows = [(hour, uid, board) for board in range(9) for uid in random.sample(range(1000, 1040), 4 if board else 10)]
    db.executemany("INSERT INTO usage VALUES (?, ?, ?, 900.5, 800.5, 900.5, 10.5, 1.5, 7e4 + 0.5, 2e5 + 0.5, 20.5)", rows)
db.commit()"#;
    let daemon = daemon("report");
    run_time(&mut daemon.gpulock("report"));
    run_time(Command::new("python3").args(["-c", YEAR]));
    let time = |by: &str| run_time(&mut daemon.gpulock(&format!("report --since 365d --by {by}")));
    let times = medians(10, [&mut || time("user"), &mut || time("board"), &mut || time("day")]);
    compare(
        "`gpulock report` on a busy year, by its slowest grouping",
        times.into_iter().max().unwrap(),
        "a second",
        Duration::from_secs(1),
        Target::AtMost(1.0),
    );
}
