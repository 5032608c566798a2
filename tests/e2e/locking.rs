//! Taking and releasing boards through `lock` and `request`.

use crate::harness::{Host, assert_has, running, until};

#[test]
fn a_terminal_hold_outlives_whichever_program_wrote_it() {
    let threaded = r#"python3 -c '
import threading
f = open("FILE", "w")
t = threading.Thread(target=lambda: (f.write("1"), f.close()))
t.start(); t.join()'"#;
    let ways = [
        "echo 1 > FILE",
        "dash -c 'echo 1 > FILE'",
        "/bin/echo 1 > FILE",
        "echo 1 | tee FILE",
        "echo 1 | sudo tee FILE",
        "sudo sh -c 'sudo sh -c \"echo 1 >> FILE\"'",
        "printf '\\xef\\xbb\\xbfOn\\r\\n\\n' > FILE",
        threaded,
    ];
    let host = Host::with_boards(ways.len());
    let mut alice = host.terminal("alice");
    for (board, way) in ways.iter().enumerate() {
        alice.ok(&way.replace("FILE", &format!("/run/gpus/{board}/lock")));
    }
    host.await_samples();
    let shell = alice.ok("echo $$");
    for (holds, way) in host.each("holds").iter().zip(ways) {
        assert!(
            holds.starts_with("terminal alice ") && holds.ends_with(&format!(" pid={shell}")),
            "{way}: {holds}"
        );
    }
    alice.exit();
    host.until("free", "0,1,2,3,4,5,6,7");
}

#[test]
fn sudo_tee_on_a_real_terminal_is_the_invoking_users_and_terminals() {
    let host = Host::with_boards(3);
    let output = host.root(
        "ssh -tt alice@gpuhost 'echo 1 | sudo tee /run/gpus/1/lock; sudo -u bob sh -c \"echo 1 > /run/gpus/2/lock\"
         for b in 1 2; do sed \"s/ since.*pid=$$/ in this shell/\" /run/gpus/$b/holds; done
         echo 0 | sudo tee /run/gpus/1/lock; cat /run/gpus/1/state'",
    );
    assert_eq!(output, "1\nterminal alice in this shell\nterminal bob in this shell\n0\nfree");
    host.until("free", "0,1,2");
}

#[test]
fn a_c_program_holds_a_board_until_it_is_killed() {
    let host = Host::with_boards(1);
    host.install("fixtures/lock.c", "/tmp/lock.c");
    host.root("cc -Wall -Wextra -Werror -o /usr/bin/lock /tmp/lock.c");
    let mut alice = host.terminal("alice");
    let pid = alice.nohup("lock /run/gpus/0/lock");
    host.until("0/owner", "alice");
    assert_eq!(host.json("0/status.json")["holds"][0]["pid"].to_string(), pid);
    assert_eq!(host.terminal("bob").fails("lock /run/gpus/0/lock"), "EBUSY");
    host.kill(&pid);
    // No waiting here: the write itself waits for the hand-over.
    assert_eq!(host.terminal("bob").put("1", "0/lock"), "ok");
}

#[test]
fn a_thread_that_ends_does_not_end_its_processs_hold() {
    let host = Host::with_boards(2);
    let output = host.terminal("alice").python(
        r#"
import os, threading
def on_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
fds = []
on_a_thread(lambda: fds.extend(os.open(f"/run/gpus/{f}", os.O_RDWR) for f in ("0/lock", "request")))
on_a_thread(lambda: (os.write(fds[0], b"pid"), os.write(fds[1], b"1")))
print([open(f"/run/gpus/{b}/holds").read().endswith(f" pid={os.getpid()}\n") for b in (0, 1)])
"#,
    );
    assert_eq!(output, "[True, True]");
    host.until("free", "0,1");
}

#[test]
fn another_user_can_neither_take_nor_release_a_board() {
    let host = Host::with_boards(1);
    let _alice = host.login("alice");
    let mut bob = host.terminal("bob");
    for word in ["1", "pid", "for 1h", "hog"] {
        assert_eq!(bob.put(word, "0/lock"), "EBUSY", "{word}");
        assert_has(bob.last_error(), "GPU 0 belongs to alice");
    }
    assert_has(bob.fails("echo 1 > /run/gpus/0/lock"), "Device or resource busy");
    bob.fails("dash -c 'echo 1 > /run/gpus/0/lock'");
    assert_eq!([bob.put("0", "0/lock"), bob.put("force", "0/lock")], ["EPERM", "EPERM"]);
    assert_eq!(host.holds(0), ["login"]);
}

#[test]
fn root_and_administrators_can_end_anyones_holds() {
    let host = Host::with_boards(1);
    let [mut bob, mut ada] = ["bob", "ada"].map(|user| host.terminal(user));
    bob.ok("echo pid > /run/gpus/0/lock");
    assert_eq!([ada.put("0", "0/lock"), ada.put("force", "0/lock")], ["EPERM", "ok"]);
    assert_eq!(host.read("0/state"), "free");
    for (user, release) in
        [("root", "echo 0 > /run/gpus/0/lock"), ("alice", "echo 0 | sudo tee /run/gpus/0/lock")]
    {
        assert_eq!(bob.put("hog", "0/lock"), "ok");
        host.terminal(user).ok(release);
        assert_eq!(host.read("0/state"), "free");
    }
}

#[test]
fn a_board_has_one_terminal_hold_and_one_job_and_a_repeat_succeeds() {
    let host = Host::with_boards(1);
    let [mut first, mut second] = ["alice", "alice"].map(|user| host.terminal(user));
    first.ok("for word in 1 1 pid pid hog hog; do echo $word > /run/gpus/0/lock || exit; done");
    assert_eq!(host.holds(0), ["terminal", "process", "hog"]);
    assert_eq!([second.put("1", "0/lock"), second.put("pid", "0/lock")], ["EBUSY", "EBUSY"]);
    assert_has(second.last_error(), "already has a process hold of yours");
}

#[test]
fn zero_ends_this_terminals_holds_first_and_spares_a_running_job() {
    let host = Host::with_boards(1);
    let mut login = host.login("alice");
    let [mut here, mut elsewhere] = ["alice", "alice"].map(|user| host.terminal(user));
    here.ok("echo 1 > /run/gpus/0/lock; echo for 1h > /run/gpus/0/lock");
    elsewhere.ok("echo pid > /run/gpus/0/lock; echo hog > /run/gpus/0/lock");
    assert_eq!(here.put("0", "0/lock"), "ok");
    assert_eq!(host.holds(0), ["login", "process", "hog"]);
    assert_eq!(login.put("0", "0/lock"), "ok");
    assert_eq!(host.holds(0), ["process"]);
    assert_eq!(login.put("0", "0/lock"), "EBUSY");
    assert_has(login.last_error(), "your running job");
    assert_eq!([elsewhere.put("0", "0/lock"), elsewhere.put("0", "0/lock")], ["ok", "ok"]);
    assert_eq!(host.read("0/state"), "free");
}

#[test]
fn timed_and_hog_holds_outlive_their_terminal_and_a_timed_one_ends() {
    let host = Host::with_boards(2);
    let mut alice = host.terminal("alice");
    alice.ok("echo for 2h > /run/gpus/0/lock; echo hog > /run/gpus/1/lock");
    alice.exit();
    host.await_samples();
    let hold = &host.json("0/status.json")["holds"][0];
    let seconds =
        |key: &str| host.root(&format!("date -d {} +%s", hold[key])).parse::<u64>().unwrap();
    assert!((seconds("until") - seconds("since")).abs_diff(7200) <= 1, "{hold}");

    assert_eq!(host.terminal("alice").put("FOR 0.2 sec", "0/lock"), "ok");
    host.until("0/state", "free");
    assert_eq!(host.events("hold_ended").last().unwrap()["why"], "expired");
    assert_eq!(host.holds(1), ["hog"]);
}

#[test]
fn pid_n_must_name_a_process_of_the_writers() {
    let host = Host::with_boards(2);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let job = alice.nohup("sleep 600");
    assert_eq!(
        [bob.put(&format!("pid {job}"), "0/lock"), bob.put("pid 999999", "0/lock")],
        ["EPERM", "EINVAL"]
    );
    assert_eq!(alice.put(&format!("pid {job}"), "0/lock"), "ok");
    assert_eq!(host.terminal("root").put(&format!("pid {job}"), "1/lock"), "ok");
    alice.exit();
    assert_eq!(host.each("owner"), ["alice", "alice"]);
    host.kill(&job);
    host.until("free", "0,1");
}

#[test]
fn a_busy_board_is_claimed_by_its_only_user_and_by_nobody_else() {
    let host = Host::with_boards(1);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    host.set_boards(&[&running(&alice.nohup("sleep 600"))]);
    assert_eq!(bob.put("1", "0/lock"), "EBUSY");
    assert_has(bob.last_error(), "in use by alice");
    assert_eq!([alice.put("1", "0/lock"), alice.put("0", "0/lock")], ["ok", "ok"]);
    assert_eq!(host.read("0/state"), "busy");
}

#[test]
fn a_hand_over_sees_a_process_that_came_after_the_last_regular_sample() {
    let host = Host::with_boards(1);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let job = alice.nohup("sleep 600");
    alice.ok("echo 1 > /run/gpus/0/lock");
    bob.ok("true");
    host.await_samples();
    host.write_scenario("", &[&running(&job)]);
    alice.ok("echo 0 > /run/gpus/0/lock");
    assert_has(bob.fails("echo 1 > /run/gpus/0/lock"), "busy");
}

#[test]
fn a_write_by_another_than_the_opener_is_refused() {
    let host = Host::with_boards(1);
    let _bob = host.login("bob");
    let mut alice = host.terminal("alice");
    assert_has(alice.fails("sudo /bin/echo 0 > /run/gpus/0/lock"), "not permitted");
    assert_has(alice.last_error(), "opened by one user and written by another");
    host.terminal("root").fails("setpriv --reuid 1000 /bin/echo force > /run/gpus/0/lock");
    assert_eq!(host.holds(0), ["login"]);
}

#[test]
fn writers_in_other_pid_namespaces_get_only_holds_that_can_be_watched() {
    let host = Host::with_boards(2);
    let from_outside =
        |word| std::fs::write(host.path("/run/gpus/0/lock"), word).map_err(|e| e.kind());
    assert_eq!(from_outside("1"), Err(std::io::ErrorKind::InvalidInput));
    assert_eq!(from_outside("hog"), Ok(()));
    let contained = |word| host.root(&format!("unshare --pid --fork put '{word}' 1/lock"));
    assert_eq!([contained("pid 2"), contained("pid 1")], ["EINVAL", "ok"]);
}

#[test]
fn a_file_lock_is_refused_rather_than_seem_to_take_the_board() {
    let host = Host::with_boards(1);
    let mut alice = host.terminal("alice");
    assert_has(alice.fails("flock /run/gpus/0/lock true"), "not supported");
    assert_has(alice.last_error(), "A file lock takes no board");
    let lockf =
        "python3 -c 'import fcntl; fcntl.lockf(open(\"/run/gpus/0/lock\", \"w\"), fcntl.LOCK_EX)'";
    assert_has(alice.fails(lockf), "not supported");
}

#[test]
fn bad_writes_are_refused_with_their_cause() {
    let host = Host::with_boards(1);
    let mut alice = host.terminal("alice");
    let long = format!("{:<5000}", 1);
    for (value, file, errno, cause) in [
        ("maybe", "0/lock", "EINVAL", "\"maybe\" is not one of"),
        ("for 2", "0/lock", "EINVAL", "lacks a unit"),
        ("\n", "0/lock", "EINVAL", "is not one of"),
        (&long, "0/lock", "EINVAL", "4 KiB"),
        ("0", "request", "EINVAL", "not a count"),
        ("2", "request", "EINVAL", "this machine has 1"),
        ("alice", "0/owner", "EACCES", "'owner' can only be read"),
        ("1", "0/lokc", "EACCES", "no file 'lokc'"),
    ] {
        assert_eq!(alice.put(value, file), errno, "{value}");
        assert_has(alice.last_error(), cause);
    }
    assert_eq!(host.events("hold_began").len(), 0);
    assert_eq!((alice.put("1", "0/lock"), alice.last_error()), ("ok".into(), "".into()));
    alice.fails("rm /run/gpus/0/lock || chmod 777 /run/gpus/0/blocked || mkdir /run/gpus/9");
}

#[test]
fn request_gives_all_or_none_and_the_owners_boards_first() {
    let host = Host::with_boards(4);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("echo 1 > /run/gpus/3/lock");
    assert_eq!(
        alice.ok("exec 3<>/run/gpus/request; echo 2 >&3; read -r got <&3; echo $got"),
        "0,3"
    );
    assert_eq!(bob.put("3", "request"), "EBUSY");
    assert_has(bob.last_error(), "You asked for 3 and can have 2");
    assert_eq!(host.read("free"), "1,2");
    // The opener holds them, not the writer. A second write is a second request.
    assert_eq!(alice.ok("/bin/echo 1 >&3; /bin/echo 1 >&3; busybox cat <&3"), "1");
    assert_eq!(alice.ok("echo 1 >&3; cat <&3; exec 3>&-"), "2");
    host.await_samples();
    assert_eq!(host.read("free"), "");
    alice.exit();
    host.until("free", "0,1,2,3");
}

#[test]
fn request_works_from_pythons_buffered_files() {
    let host = Host::with_boards(3);
    let output = host.terminal("alice").python(
        r#"
for rewind in False, True:
    with open("/run/gpus/request", "r+") as request:
        request.write("1" if rewind else "2")
        request.flush()
        if rewind:
            request.seek(0)
        print(repr(request.read()))
"#,
    );
    assert_eq!(output, "'0,1\\n'\n'2\\n'");
    until(|| host.events("hold_began").len(), |count| *count == 3);
}

#[test]
fn a_refused_write_that_python_repeats_at_close_takes_no_hold() {
    let host = Host::with_boards(1);
    host.terminal("bob").ok("echo hog > /run/gpus/0/lock");
    let output = host.terminal("root").python(
        r#"
import time
lock = open("/run/gpus/0/lock", "w")
lock.write("hog")
start = time.monotonic()
try:
    lock.flush()
except OSError:
    with open("/run/gpus/0/lock", "w") as other:
        other.write("force")
try:
    lock.close()
    # Only on a machine so slow that this counts as a new attempt.
    print("refused" if time.monotonic() - start > 0.1 else "taken")
except OSError:
    print("refused", open("/run/gpus/0/holds").read())
"#,
    );
    assert_eq!(output, "refused");
}
