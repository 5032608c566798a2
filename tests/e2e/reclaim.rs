//! Taking back idle boards.

use crate::harness::{Host, KEEP_NOTICES, Screen, assert_has, running, until};

fn reclaiming(boards: usize, after: &str) -> Host {
    Host::start(&vec![""; boards], &format!("idle.reclaim_after = '{after}'\n{KEEP_NOTICES}"))
}

fn await_idle(host: &Host, board: u32, seconds: u64) {
    until(
        || host.json(&format!("{board}/status.json"))["idle_seconds"].as_u64(),
        |idle| *idle >= Some(seconds),
    );
}

#[test]
fn an_idle_login_yields_only_when_a_board_is_needed_and_its_owner_is_told() {
    let host = reclaiming(2, "1s");
    let mut alice = Screen::open(&host, "alice", "bash");
    alice.enter("eval \"$(gpulock shell-init bash)\"");
    await_idle(&host, 0, 2);
    let mut bob = host.login("bob");
    assert_eq!(bob.devices(), "1");
    // Neither a login that can share nor a write to her board's `lock` is such a need.
    assert_eq!(host.login("bob").devices(), "1");
    assert_eq!(bob.put("1", "0/lock"), "EBUSY");
    await_idle(&host, 1, 2);
    assert_eq!(host.each("owner"), ["alice", "bob"]);

    let mut carol = host.login("carol");
    assert_eq!(
        (carol.devices(), host.each("owner")),
        ("0".into(), vec!["carol".into(), "bob".into()])
    );
    assert_has(
        alice.shell.line_with("was reclaimed"),
        "gpulock: GPU 0 was reclaimed from you: it was idle",
    );
    assert_eq!(host.events("hold_ended").last().unwrap()["why"], "reclaimed");
    alice.enter("");
    assert_eq!(alice.devices(), "");
}

#[test]
fn a_board_with_a_compute_process_is_never_reclaimed_even_one_that_has_just_started() {
    let host = reclaiming(1, "0");
    let mut alice = host.login("alice");
    let job = alice.nohup("sleep 600");
    let mut bob = host.terminal("bob");
    // The daemon's last sample has not seen it.
    host.await_samples();
    host.write_scenario("", &[&running(&job)]);
    assert_eq!(bob.run("gpulock run --no-wait -- true").0, 75);
    assert_eq!(host.login("carol").devices(), "");
    let waiter = host.enqueue(&mut bob, "gpulock run -- sleep 600");
    host.await_samples();
    assert_eq!((host.read("0/owner"), host.queue()), ("alice".into(), vec![waiter]));

    host.kill(&job);
    host.until("0/owner", "bob");
}

#[test]
fn only_the_kinds_that_are_named_yield() {
    let host = reclaiming(1, "0");
    let mut alice = host.login("alice");
    alice.ok("echo hog > /run/gpus/0/lock");
    let mut bob = host.terminal("bob");
    let request = "gpulock lock --hog";
    assert_eq!(bob.run(request).0, 75);
    host.reconfigure("idle = { reclaim = [], reclaim_after = '0' }");
    assert_eq!(bob.run(request).0, 75);
    host.reconfigure("idle = { reclaim = ['login', 'hog'], reclaim_after = '0' }");
    assert_eq!(bob.ok(request), "0");
    assert_eq!(alice.put("1", "request"), "ok");
}

#[test]
fn a_lab_of_12_on_4_boards_gets_every_job_run() {
    let host = reclaiming(4, "1s");
    let mut users: Vec<_> = (1..=12).map(|n| host.login(&format!("user{n}"))).collect();
    // One who has a board works on it throughout. The others who have one sit idle.
    let worker = host.read("0/owner");
    let at = |name: &str| name.trim_start_matches("user").parse::<usize>().unwrap() - 1;
    let training = users[at(&worker)].nohup("sleep 600");
    host.set_boards(&[&running(&training), "", "", ""]);
    assert_eq!(host.read("0/owner"), worker);
    assert_eq!(host.each("state"), ["held"; 4]);

    let job = r#"sh -c 'for b in $(echo $CUDA_VISIBLE_DEVICES | tr , " "); do mkdir /tmp/on$b || exit; done
        sleep 0.05; for b in $(echo $CUDA_VISIBLE_DEVICES | tr , " "); do rmdir /tmp/on$b; echo $b; done'"#;
    let owners: Vec<_> = host.each("owner").iter().map(|owner| at(owner)).collect();
    let mut others: Vec<_> =
        users.iter_mut().enumerate().filter(|(n, _)| !owners.contains(n)).collect();
    for (n, user) in &mut others {
        user.begin(&format!(
            "for job in 1 2 3; do gpulock run -q -n {} -- {job} || exit; done",
            1 + *n % 3
        ));
    }
    for (n, user) in &mut others {
        let (status, boards) = user.finish();
        assert_eq!((status, boards.lines().count()), (0, 3 * (1 + *n % 3)), "{boards}");
        assert!(!boards.contains('0'), "{boards}");
    }
    assert_eq!((others.len(), host.read("0/owner")), (8, worker));
}

#[test]
fn zsh_and_fish_drop_a_reclaimed_board_at_the_next_prompt() {
    for (shell, init) in [
        ("zsh -f", "eval \"$(gpulock shell-init zsh)\""),
        ("fish", "gpulock shell-init fish | source"),
    ] {
        let host = reclaiming(1, "0");
        let mut alice = Screen::open(&host, "alice", shell);
        alice.enter(init);
        assert_eq!(alice.devices(), "0");
        let mut bob = host.login("bob");
        alice.enter("true");
        assert_eq!((bob.devices(), alice.devices()), ("0".into(), String::new()));
    }
}
