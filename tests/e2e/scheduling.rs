//! No board stands idle while someone waits, and nobody waits for ever.

use crate::harness::{Host, KEEP_NOTICES, Screen, assert_has, until};

const SHOW: &str = "printenv CUDA_VISIBLE_DEVICES";

/// Waits until a job has made this file under `/tmp`.
fn await_file(host: &Host, name: &str) {
    until(|| host.path(&format!("/tmp/{name}")).exists(), |exists| *exists);
}

#[test]
fn behind_a_long_job_the_reserved_boards_take_short_jobs_but_no_login() {
    let host = Host::with_boards(8);
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.terminal(user));
    let long = alice.nohup("gpulock run -- sleep 600");
    host.until("0/owner", "alice");
    host.enqueue(&mut bob, "gpulock run -n 8 -- touch /tmp/big");

    let advice =
        "7 GPUs are reserved for bob. With --time 2h or less, or --preemptible, you start now.";
    assert_has(carol.fails("gpulock run --timeout 1s -- true"), advice);
    assert_has(carol.fails("gpulock run --no-wait -- true"), advice);
    assert_eq!(carol.ok(&format!("gpulock run -q --time 2h -- {SHOW}")), "1");
    assert_eq!(carol.ok(&format!("gpulock run -q --preemptible -n 7 -- {SHOW}")), "1,2,3,4,5,6,7");
    assert_has(
        carol.ok("gpulock status | tr '\\n' ' '"),
        "GPU 1,2,3,4,5,6,7 is reserved for bob, who waits for 8.",
    );

    let mut login = host.login("carol");
    assert_eq!(login.devices(), "");
    host.kill(&long);
    await_file(&host, "big");
    assert_eq!(host.events("backfilled").len(), 1);
    assert_eq!(host.json("status.json")["counters"]["backfills"], 1);
}

#[test]
fn behind_a_timed_lock_the_start_is_shown_and_whatever_ends_before_it_runs() {
    let host = Host::with_boards(2);
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.terminal(user));
    alice.ok("gpulock lock --for 30d");
    host.enqueue(&mut bob, "gpulock run -n 2 -- true");
    let status = host.json("status.json");
    assert_eq!(status["queue"][0]["latest_start"], status["boards"][0]["holds"][0]["until"]);
    assert_has(bob.ok("gpulock queue"), "29d23h");
    assert_has(
        carol.fails("gpulock run --no-wait --time 30d -- true"),
        "With --time 29d23h or less",
    );
    assert_eq!(carol.ok(&format!("gpulock run --time 29d -- {SHOW}")), "1");
}

#[test]
fn reserved_boards_stand_idle_only_for_so_long_while_another_waits() {
    let host = Host::start(&["", ""], "queue.reserve_for = '1s'");
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.terminal(user));
    let long = alice.nohup("gpulock run -- sleep 600");
    host.until("0/owner", "alice");
    host.enqueue(&mut bob, "gpulock run -n 2 -- touch /tmp/big");
    assert_eq!(carol.ok(&format!("gpulock run -q -- {SHOW}")), "1");
    assert_eq!(host.events("reserving_paused").len(), 1);
    until(|| host.json("1/status.json")["kept_for"].take(), |user| user == "bob");
    host.kill(&long);
    await_file(&host, "big");
}

#[test]
fn neither_a_sweep_nor_its_users_logins_starve_a_big_job() {
    let host = Host::with_boards(4);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.begin("for n in {1..8}; do until [ -e /tmp/big ]; do gpulock run -q -- sleep 0.$((n + 1)); done & done; wait");
    host.root("until [ -e /tmp/big ]; do ssh alice@gpuhost true; done >/dev/null 2>&1 &");
    until(
        || {
            host.events("hold_ended").iter().any(|it| it["kind"] == "login")
                || !host.queue().is_empty()
        },
        |busy| *busy,
    );
    bob.ok("gpulock run -q -n 4 -- touch /tmp/big");
    assert_eq!(alice.finish().0, 0);
}

#[test]
fn later_logins_get_nothing_that_a_waiter_has_gathered_until_its_job_has_run() {
    let host = Host::with_boards(3);
    let first = host.login("alice");
    host.enqueue(&mut host.terminal("bob"), "gpulock run -n 3 -- touch /tmp/big");
    let mut later = ["carol", "ada"].map(|user| host.login(user));
    assert_eq!(later.each_mut().map(|login| login.devices()), ["", ""]);
    first.exit();
    await_file(&host, "big");
    until(|| host.each("owner"), |owners| *owners == ["carol", "ada", ""]);
}

#[test]
fn a_loop_of_jobs_under_nohup_gives_way_to_a_waiter() {
    let host = Host::with_boards(1);
    let mut alice = host.login("alice");
    alice.nohup("sh -c 'while :; do gpulock run -q -- sleep 0.2; echo >> /tmp/rounds; done'");
    await_file(&host, "rounds");
    alice.exit();
    until(|| host.holds(0), |holds| !holds.contains(&"login".into()));
    assert_eq!(host.terminal("bob").ok(&format!("gpulock run -q -- {SHOW}")), "0");
    host.root("rm /tmp/rounds");
    await_file(&host, "rounds");
}

#[test]
fn a_user_with_no_board_goes_before_one_with_all_and_recent_use_outlasts_a_reboot() {
    let host = Host::with_boards(2);
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.terminal(user));
    let all = alice.nohup("gpulock run -n 2 -- sleep 600");
    host.until("1/owner", "alice");
    let [hers, his] =
        [&mut alice, &mut bob].map(|user| host.enqueue(user, "gpulock run -- sleep 600"));
    assert_eq!(host.queue(), [&*his, &hers]);
    [hers, his, all].iter().for_each(|pid| host.kill(pid));

    host.reboot_daemon();
    carol.ok("gpulock lock -n 2");
    let [hers, his] =
        [&mut alice, &mut bob].map(|user| host.enqueue(user, "gpulock run -- sleep 600"));
    assert_eq!(host.queue(), [his, hers]);
}

#[test]
fn a_waiter_that_is_suspended_keeps_its_place_is_passed_over_and_leaves_at_its_timeout() {
    let host = Host::with_boards(1);
    host.root("gpulock prefs --user bob login=cpu; gpulock lock --hog");
    let mut screen = Screen::open(&host, "bob", "bash --norc");
    for (waiters, options) in [(1, "-- touch /tmp/ran"), (2, "--timeout 4s -- touch /tmp/never")] {
        screen.press(&format!("gpulock run {options}\r"));
        until(|| host.queue().len(), |count| *count == waiters);
        screen.press("\x1a");
        screen.shell.line_with("Stopped");
    }
    host.root("gpulock unlock 0");
    assert_eq!(host.terminal("carol").ok(&format!("gpulock run -q -- {SHOW}")), "0");
    until(|| host.events("wait_ended"), |ended| ended.iter().any(|it| it["why"] == "timed_out"));
    assert_has(host.root("gpulock queue"), "Stopped, as by Ctrl-Z");
    assert_eq!(screen.output_of("fg %2; echo $?"), "75");
    screen.enter("fg %1");
    assert_eq!(["/tmp/ran", "/tmp/never"].map(|file| host.path(file).exists()), [true, false]);
}

#[test]
fn two_logins_that_each_ask_for_every_board_do_not_block_each_other() {
    let host = Host::with_boards(4);
    let mut logins = ["alice", "bob"].map(|user| host.login(user));
    logins.iter_mut().for_each(|login| login.begin(&format!("gpulock run -q -n 4 -- {SHOW}")));
    logins.iter_mut().for_each(|login| assert_eq!(login.finish(), (0, "0,1,2,3".into())));
    until(|| host.each("owner"), |owners| *owners == ["alice", "bob", "", ""]);
}

#[test]
fn a_waiter_takes_a_board_that_appears_and_leaves_when_none_could_do() {
    let host = Host::start(&["model = 't4'"], "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("gpulock lock --hog");
    assert_has(
        bob.fails("gpulock run --timeout 1s -- true"),
        "whose holder has set no end (GPU 0 alice)",
    );
    bob.begin(&format!("gpulock run -q --model t4 -- {SHOW}"));
    until(|| host.queue().len(), |count| *count == 1);
    host.root("gpulock pause");
    host.write_scenario("", &["model = 't4'"; 2]);
    host.root("gpulock resume");
    assert_eq!(bob.finish(), (0, "1".into()));

    bob.begin("gpulock run -q -n 2 -- true");
    until(|| host.queue().len(), |count| *count == 1);
    host.reconfigure("boards.exclude = [1]");
    let (code, message) = bob.finish();
    assert_has(message, "that can ever be given out number 1");
    assert_eq!((code, host.queue().len()), (75, 0));
}

#[test]
fn a_hog_that_stands_idle_while_others_wait_is_shown_and_its_owner_told() {
    let host = Host::start(&[""], &format!("{KEEP_NOTICES}\nidle.lend_after = '1s'"));
    host.terminal("alice").ok("gpulock lock --hog");
    host.enqueue(&mut host.terminal("bob"), "gpulock run -- true");
    assert_has(host.read("status"), "under alice's lock, while others wait.");
    host.await_told("alice", "idle", "'gpulock unlock 0' gives it back");
}

#[test]
fn a_groups_members_share_its_total() {
    let host = Host::without_daemon(&["", "", ""], "limits.group.team.total_boards = 2");
    host.root("echo team:x:3000:alice,bob >> /etc/group");
    host.start_daemon();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("gpulock lock -n 2");
    assert_has(bob.fails("gpulock lock"), "past the 2 boards that its members may have together");
    assert_eq!(
        (bob.put("1", "2/lock"), host.login("bob").devices()),
        ("EDQUOT".into(), String::new())
    );
    bob.begin(&format!("gpulock run -q -- {SHOW}"));
    until(|| host.json("status.json")["queue"][0]["limited"].clone(), |limited| *limited == true);
    let mut carol = host.terminal("carol");
    assert_eq!(carol.ok("gpulock lock"), "2");
    alice.ok("gpulock unlock 1");
    assert_eq!(bob.finish(), (0, "1".into()));
}
