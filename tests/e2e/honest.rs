//! Ordinary habits, none of which may put two people's programs on one board.

use crate::harness::{Host, KEEP_NOTICES, Screen, assert_has, running, until};

/// This program computes on the CPU for as long as the file `/tmp/busy` exists, and then waits.
const PREPROCESS: &str = r#"python3 -c 'import os, time; [0 for _ in iter(lambda: os.path.exists("/tmp/busy"), False)]; time.sleep(600)'"#;

fn await_idle(host: &Host, board: u32, seconds: u64) {
    until(
        || host.json(&format!("{board}/status.json"))["idle_seconds"].as_u64(),
        |idle| *idle >= Some(seconds),
    );
}

#[test]
fn a_jobs_boards_stay_its_users_while_any_of_its_processes_lives_however_it_detaches() {
    let host = Host::with_boards(2);
    let mut alice = host.terminal("alice");
    for launcher in [
        "nohup sleep 600 >/dev/null 2>&1 &",
        "setsid -f env -i sleep 600 <&- >&- 2>&-",
        "(setsid sh -c \"sleep 600 &\" &) >&- 2>&-",
        "tmux new -d sleep 600",
    ] {
        alice.ok(&format!("gpulock run -n 2 -- sh -c '{launcher}'"));
        let worker = until(|| host.root("pgrep -u alice -x sleep || true"), |pid| !pid.is_empty());
        assert_eq!(host.terminal("bob").run("gpulock run --no-wait -- true").0, 75, "{launcher}");
        assert_eq!([host.each("state"), host.each("owner")], [["held"; 2], ["alice"; 2]]);
        host.kill(&worker);
        host.until("free", "0,1");
    }
}

#[test]
fn what_a_job_has_left_outlasts_a_restart_keeps_only_that_jobs_board_and_goes_when_idle() {
    let host = Host::with_boards(3);
    let mut alice = host.terminal("alice");
    alice.ok("gpulock run -- sh -c 'sleep 600 >&- 2>&- &'");
    assert_eq!(alice.ok("gpulock run -- printenv CUDA_VISIBLE_DEVICES"), "1");
    host.signal_daemon("KILL");
    host.start_daemon();
    until(|| host.each("state"), |states| *states == ["held", "free", "free"]);
    assert_eq!(host.login("bob").devices(), "1");
    host.reconfigure("login.linger = '1s'");
    host.until("0/state", "free");
}

#[test]
fn a_login_that_computes_on_the_cpu_is_not_idle() {
    let host = Host::start(&[""], "idle.reclaim_after = '2s'");
    host.root("touch /tmp/busy");
    let mut alice = host.login("alice");
    alice.nohup(PREPROCESS);
    let job = host.enqueue(&mut host.terminal("bob"), "gpulock run -- sleep 600");
    await_idle(&host, 0, 6);
    assert_eq!((host.read("0/owner"), host.queue()), ("alice".into(), vec![job]));
    host.root("rm /tmp/busy");
    host.until("0/owner", "bob");
}

#[test]
fn a_login_in_which_someone_types_is_not_idle() {
    // The kernel notes input only every 8 s.
    let host = Host::start(&[""], "idle.reclaim_after = '14s'");
    let mut screen = Screen::open(&host, "alice", "bash");
    host.enqueue(&mut host.terminal("bob"), "gpulock run -- sleep 600");
    let type_and_look = || {
        screen.press(" \x7f");
        std::thread::sleep(std::time::Duration::from_millis(500));
        host.json("0/status.json")
    };
    until(type_and_look, |board| {
        board["owner"] != "alice" || board["idle_seconds"].as_u64() >= Some(18)
    });
    assert_eq!(host.read("0/owner"), "alice");
    host.until("0/owner", "bob");
}

#[test]
fn a_login_with_only_a_prompt_yields_before_one_with_a_program() {
    let host = Host::start(&["", ""], "idle.reclaim_after = '2s'");
    let mut alice = host.login("alice");
    alice.nohup(PREPROCESS);
    let _bob = host.login("bob");
    await_idle(&host, 1, 5);
    assert_eq!(host.terminal("carol").ok("gpulock run -- printenv CUDA_VISIBLE_DEVICES"), "1");
}

#[test]
fn a_login_whose_board_an_rsync_has_taken_gets_it_back() {
    let host = Host::start(&["", ""], &format!("idle.reclaim_after = '1s'\n{KEEP_NOTICES}"));
    let mut carol = host.terminal("carol");
    carol.ok("gpulock lock 0");
    let mut alice = host.login("alice");
    let rsync = || host.root("rsync /etc/hosts bob@gpuhost:copy");
    until(
        || (rsync(), host.events("hold_ended")).1,
        |ended| ended.iter().any(|it| it["why"] == "reclaimed"),
    );
    carol.ok("gpulock unlock");
    until(|| host.each("owner"), |owners| *owners == ["", "alice"]);
    assert_has(alice.ok("gpulock env"), "CUDA_VISIBLE_DEVICES='1'");
    alice.exit();
    host.until("free", "0,1");
}

#[test]
fn a_login_that_got_no_board_gets_one_after_those_who_wait_and_is_told() {
    let host = Host::start(&[""], KEEP_NOTICES);
    let mut carol = host.terminal("carol");
    carol.ok("gpulock lock");
    let [gone, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    assert_eq!(bob.devices(), "");
    gone.exit();
    let job = host.enqueue(&mut host.terminal("ada"), "gpulock run -- sleep 600");
    host.signal_daemon("KILL");
    host.start_daemon();
    carol.ok("gpulock unlock");
    host.until("0/owner", "ada");
    host.kill(&job);
    host.until("0/owner", "bob");
    assert_has(bob.ok("gpulock env"), "CUDA_VISIBLE_DEVICES='0'");
    until(|| host.notices("login_served"), |told| told.len() == 1);
}

#[test]
fn login_cpu_takes_no_board_and_hides_them_all_and_an_administrator_can_set_it_for_another() {
    let host = Host::with_boards(1);
    assert_eq!(host.terminal("alice").ok("gpulock prefs login=CPU"), "login=cpu\nemail=");
    assert_eq!(host.terminal("bob").run("gpulock prefs --user alice login=on").0, 77);
    assert_eq!(host.terminal("ada").run("gpulock prefs --user nobody-at-all login=cpu").0, 2);
    // This account is below login.min_uid, and would otherwise see every board.
    host.terminal("ada").ok("gpulock prefs --user backup login=cpu");
    host.signal_daemon("TERM");
    host.start_daemon();
    let mut logins = ["alice", "backup"].map(|user| host.login(user));
    assert_eq!(logins.each_mut().map(|login| login.devices()), ["", ""]);
    assert_eq!(host.read("free"), "0");
    assert_has(logins[0].ok("gpulock env"), "CUDA_VISIBLE_DEVICES=''");
    assert_eq!(logins[0].ok("gpulock run -- printenv CUDA_VISIBLE_DEVICES"), "0");
    logins[0].ok("gpulock prefs login=off");
    assert_eq!(host.login("alice").devices(), "unset");
    assert_has(host.terminal("root").fails("gpulock prefs --user root login=cpu"), "untouched");
}

#[test]
fn a_job_passes_over_its_logins_board_while_other_work_is_starting_there() {
    let host = Host::with_boards(2);
    let mut screen = Screen::open(&host, "alice", "bash");
    let job = "gpulock run -- printenv CUDA_VISIBLE_DEVICES";
    assert_eq!(screen.output_of(&format!("{job} | tee /dev/null")), "0");
    assert_eq!(screen.output_of(&format!("{PREPROCESS} & {job}")), "1");
    host.terminal("bob").ok("gpulock lock 1 --hog");
    assert_eq!(screen.output_of(job), "0", "no free board would do");
}

#[test]
fn a_later_login_gets_the_reserved_boards_and_can_extend_them() {
    let host = Host::with_boards(6);
    let mut first = host.login("alice");
    assert_has(first.ok("gpulock lock -n 4 --for 20h"), "GPU 0,1,2,3 is yours until 20");
    first.exit();
    let mut second = host.login("alice");
    assert_eq!([second.devices(), host.read("free")], ["0,1,2,3", "4,5"]);
    assert_has(second.ok("gpulock env"), "CUDA_VISIBLE_DEVICES='0,1,2,3'");
    assert_has(second.ok("gpulock lock --extend 270m"), "which is in 1d00h.");
    assert_has(second.ok("gpulock lock 3 --extend 1d"), "GPU 3 is yours until");
    let (status, said) = second.run("gpulock lock 4 --extend 1h");
    assert_eq!((status, said.contains("no timed hold on GPU 4")), (2, true), "{said}");
}

#[test]
fn a_bare_unlock_on_a_terminal_asks_before_it_ends_holds_made_elsewhere_and_says_what_it_did() {
    let host = Host::with_boards(3);
    host.terminal("alice").ok("gpulock lock -n 2 --for 20h");
    let mut screen = Screen::open(&host, "alice", "bash");
    screen.press("gpulock lock 2; gpulock unlock\r");
    screen.shell.line_with("GPU 2 is yours until this terminal closes.");
    screen.shell.line_with("ended the terminal hold on GPU 2. It has no owner now.");
    for (answer, outcome) in [
        ("", "nothing was unlocked"),
        ("y", "ended the timed hold on GPU 0. It is still held, by the login hold."),
    ] {
        assert_eq!(host.holds(1), ["timed"]);
        screen.press("gpulock unlock\r");
        screen.shell.line_with("GPU 1: timed hold until 20");
        screen.press(&format!("{answer}\r"));
        screen.shell.line_with(outcome);
    }
    assert_eq!([host.holds(0), host.holds(1)], [vec!["login"], vec![]]);
}

#[test]
fn a_new_login_keeps_off_its_users_nohup_job_where_it_may_and_is_otherwise_told_of_it() {
    let host = Host::with_boards(3);
    let mut first = host.login("alice");
    let job = first.nohup("sleep 600");
    host.set_boards(&[&running(&job), "", ""]);
    first.exit();
    host.until("0/state", "lingering");
    let mut second = host.login("alice");
    assert_eq!(second.devices(), "1");
    second.exit();
    host.until("free", "1,2");
    host.terminal("bob").ok("gpulock lock 1 --hog");
    let told = host.root("pamtester sshd alice open_session");
    assert_has(&told, "gpulock: GPU 0 ");
    assert_has(&told, &format!("It is shared with your other work: sleep (pid {job})."));
}

#[test]
fn many_logins_to_one_account_spread_evenly_over_its_boards() {
    let host = Host::with_boards(4);
    let _logins: Vec<_> = (0..10).map(|_| host.login("alice")).collect();
    assert_eq!([0, 1, 2].map(|board| host.holds(board).len()), [5, 5, 0]);
}

#[test]
fn a_run_that_will_not_wait_is_not_advised_to_run() {
    let host = Host::with_boards(1);
    host.terminal("alice").ok("gpulock lock --hog");
    for selector in ["", "--gpu 0"] {
        let said = host.terminal("bob").fails(&format!("gpulock run --no-wait {selector} -- true"));
        assert!(said.contains("--no-wait") && !said.contains("gpulock run"), "{said}");
    }
}
