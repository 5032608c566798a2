//! A user at and past each stated limit. The daemon has a cap on its memory, and the module its
//! usual timeout, so another user's login that gets a board was not held up.

use crate::harness::{Host, assert_has, until};

/// For all that the daemon can write to, its threads' stacks included.
const CAP: u64 = 192 << 20;

/// Returns what `greedy.py` has printed.
fn greedy(what: &str, prepare: &str) -> String {
    let host = Host::start(&[""; 9], "login.max_boards = 1");
    host.root(&format!("prlimit --pid {} --data={CAP}; {prepare}", host.daemon_pid()));
    host.install("fixtures/greedy.py", "/tmp/greedy.py");
    host.module_options("");
    let mut bob = host.terminal("bob");
    let pid = bob.ok(&format!(
        "python3 /tmp/greedy.py {what} /run/gpulock/socket /run/gpus > /tmp/said 2>&1 & echo $!"
    ));
    // On a fifth of a core, an unoptimised daemon needs most of a minute to take 2048 waiters. So the
    // timeout is for each 256 lines of its log.
    for lines in (256..=2048).step_by(256) {
        let progress = || (host.log("gpufs.log").lines().count(), host.lines_so_far("/tmp/said"));
        until(progress, |(logged, said)| *logged >= lines || !said.is_empty());
    }
    let said = host.await_lines("/tmp/said");

    let mut alice = host.login("alice");
    let board = alice.devices();
    assert_eq!(
        alice.ok(&format!("cat /run/gpus/{board}/owner; gpulock run -- echo ran")),
        "alice\nran"
    );
    host.root(&format!("kill {pid}"));
    until(|| bob.run("cat /run/gpus/0/name && gpulock").0, |status| *status == 0);
    assert_eq!(host.log("gpufs.log").matches(r#""event":"started""#).count(), 1);
    said
}

#[test]
fn writes() {
    assert_eq!(greedy("writes", ""), "('1 EINVAL', '0 EINVAL')");
}

#[test]
fn frames() {
    let too_long = "'The request is longer than the limit of 64 KiB.'";
    assert_has(
        greedy("frames", ""),
        &format!("['done', {too_long}, {too_long}, 'The request is malformed"),
    );
}

#[test]
fn unfinished_frames() {
    let said = greedy("halves", "");
    assert_has(&said, "Slow down.");
    assert_has(&said, "A request must arrive within 5 s.");
}

#[test]
fn connections_that_say_nothing() {
    let said = greedy("silence", "");
    assert_has(
        &said,
        "limit of 2048 connections. Give some up first.', 'A request must arrive within 5 s.",
    );
}

#[test]
fn open_files() {
    assert_eq!(greedy("files", ""), "2048 EDQUOT");
}

#[test]
fn holds_and_the_text_of_open_files() {
    let said = greedy("holds", "");
    assert_has(
        &said,
        "('2048 gpulock: this login has no GPU. You have reached the limit of 2048 holds",
    );
    let files: u32 =
        said.rsplit('\'').nth(1).unwrap().strip_suffix(" EDQUOT").unwrap().parse().unwrap();
    assert!((10..200).contains(&files), "{said}");
}

#[test]
fn waits() {
    let said = greedy("waits", "gpulock lock 0,1,2,3,4,5,6,7 --hog");
    assert_has(said, "2048 You have reached the limit of 2048 connections");
}

#[test]
fn a_flood_of_requests() {
    assert_eq!(greedy("flood", ""), "refused for asking faster than the share allows");
}

#[test]
fn a_users_subordinate_uids_share_one_quota() {
    let host = Host::without_daemon(&[""], "");
    host.root("rm -f /etc/subuid; echo bob:100000:65536 > /etc/subuid");
    host.start_daemon();
    host.install("fixtures/greedy.py", "/tmp/greedy.py");
    let files = |uid: &str| {
        let mut shell = host.terminal(uid);
        shell.begin("python3 /tmp/greedy.py files - /run/gpus");
        shell.line_with("EDQUOT")
    };
    assert_eq!(
        ["100000", "165535", "165536"].map(files),
        ["2048 EDQUOT", "0 EDQUOT", "2048 EDQUOT"]
    );
}
