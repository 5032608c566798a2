//! `warn` mode, and what users are told.

use serde_json::json;

use crate::harness::{Host, KEEP_NOTICES, Screen, assert_has, running, until};

const SENDMAIL: &str =
    "#!/bin/sh\nletter=$(cat)\nprintf '%s\\n' \"$*\" \"$letter\" >> /var/log/mail\n";

fn install_sendmail(host: &Host, script: &str) {
    host.write("/usr/sbin/sendmail", script);
    host.root("chmod 755 /usr/sbin/sendmail");
}

#[test]
fn a_process_on_anothers_board_is_marked_and_both_are_told_once() {
    let host = Host::start(&[""], KEEP_NOTICES);
    let mut alice = host.login("alice");
    let mut bob = host.terminal("bob");
    let [hers, roots, his, another] = [
        alice.nohup("sleep 600"),
        host.terminal("root").nohup("sleep 600"),
        bob.nohup("sleep 600"),
        bob.nohup("sleep 600"),
    ];
    let on_board = |pids: &[&String]| {
        let processes: Vec<_> = pids.iter().map(|pid| format!("{{ pid = {pid} }}")).collect();
        host.set_boards(&[&format!("process = [{}]", processes.join(", "))]);
    };
    on_board(&[&hers, &roots, &his]);
    host.await_told("alice", "intruded", &format!("bob is on your GPU 0, with sleep (pid {his})"));
    host.await_told("bob", "intruding", "GPU 0, which belongs to alice");
    assert_has(host.read("status"), "! GPU 0 belongs to alice, and is being used by bob.");
    let marked = |line: &&str| line.contains("[intruder]");
    assert_eq!(
        Vec::from_iter(host.read("0/processes").lines().filter(marked)),
        [format!("{his} bob N/A 0 0 [intruder] sleep 600")]
    );
    assert_has(
        host.root("gpulock events"),
        &format!("GPU 0: bob is on alice's board with sleep, pid {his}"),
    );

    host.signal_daemon("KILL");
    host.start_daemon();
    on_board(&[&his, &another]);
    assert_eq!(
        Vec::from_iter(host.events("intrusion").iter().map(|event| event["pid"].to_string())),
        [his, another]
    );
    host.await_samples();
    assert_eq!((host.notices("intruded").len(), host.notices("intruding").len()), (1, 1));

    host.reconfigure("enforce.mode = 'off'");
    assert!(!host.read("0/processes").contains("intruder") && !host.read("status").contains('!'));
}

#[test]
fn a_turn_is_told_on_terminals_by_mail_and_to_the_command_and_a_sweeps_only_once() {
    let host = Host::start(&[""], KEEP_NOTICES);
    install_sendmail(&host, SENDMAIL);
    let holder = host.terminal("bob").nohup("gpulock run -- sleep 600");
    host.until("0/owner", "bob");
    let mut screens =
        ["alice", "alice", "alice", "carol"].map(|user| Screen::open(&host, user, "bash"));
    screens[2].enter("mesg n");
    let mut alice = host.terminal("alice");
    alice.ok("gpulock prefs email=alice@example.org");
    for _ in 0..5 {
        host.enqueue(&mut alice, "gpulock run -- true");
    }
    host.kill(&holder);

    for screen in &screens[..2] {
        assert_has(screen.shell.line_with("gpulock: your turn has come"), "true has GPU 0.");
    }
    let mail = until(|| host.log("mail"), |mail| mail.contains("stops these"));
    assert!(mail.starts_with("-i -- alice@example.org\nTo: alice@example.org\nSubject: [gpuhost] GPU 0: your turn has come\n"), "{mail}");
    until(|| host.queue(), Vec::is_empty);
    host.await_samples();
    let [mut notice] = host.notices("turn").try_into().unwrap();
    assert_has(notice["message"].take().as_str().unwrap(), "your turn has come after");
    assert_has(notice["time"].take().as_str().unwrap(), "Z");
    let expected = json!({"version": 1, "notice": "turn", "time": null, "host": "gpuhost", "user": "alice",
        "uid": 1000, "email": "alice@example.org", "boards": [0], "job": null, "name": null, "message": null});
    assert_eq!(notice, expected);
    for screen in &mut screens[2..] {
        screen.press("echo gpulock: $((6 * 7))\r");
        until(
            || screen.shell.line_with("gpulock: "),
            |line| {
                assert!(!line.contains("your turn"), "{line}");
                line.contains("42")
            },
        );
    }
}

#[test]
fn owners_are_told_of_an_end_a_loss_and_an_xid_but_not_of_a_pause() {
    let host = Host::start(&["", ""], KEEP_NOTICES);
    let _alice = host.login("alice");
    host.terminal("bob").ok("gpulock lock --for 2s");
    host.await_told("bob", "ending", "your timed hold on GPU 1 ends in");
    host.root("gpulock pause && gpulock resume");

    host.set_boards(&["xids = [{ code = 13 }, { code = 13 }]", ""]);
    host.await_told("alice", "xid", "your GPU 0 has reported Xid error 13");
    until(|| host.events("xid").len(), |count| *count == 2);
    assert_eq!(host.notices("lost").len(), 0);

    host.write_scenario(
        "",
        &["lost = true\nxids = [{ code = 13 }, { code = 13 }, { code = 79 }]", ""],
    );
    host.await_told("alice", "lost", "your GPU 0 is lost: the board has fallen off the bus");
    host.await_told("alice", "xid", "error 79");
    assert_eq!(host.notices("xid").len(), 2);
}

#[test]
fn a_hung_or_failing_channel_delays_nothing() {
    let host = Host::start(
        &[""],
        "notify.command = ['/bin/sh', '-c', 'echo >> /var/log/hung; sleep 600']",
    );
    install_sendmail(&host, "#!/bin/sh\necho >> /var/log/hung; sleep 600\n");
    let mut stopped = Screen::open(&host, "alice", "bash");
    stopped.press("\x13");
    let watching = Screen::open(&host, "alice", "bash");
    host.terminal("alice").ok("gpulock prefs email=alice@example.org");
    let xids: Vec<_> = (1..=8).map(|code| format!("{{ code = {code} }}")).collect();
    host.set_boards(&[&format!("xids = [{}]", xids.join(", "))]);
    xids.iter().for_each(|_| drop(watching.shell.line_with("Xid error")));
    // All of her threads for both are taken, and none has been given up on.
    until(|| host.log("hung").len(), |hung| *hung == 8);
    assert_eq!(host.login("alice").devices(), "0");
    assert!(!host.log("gpufs.log").contains("killed after"));

    host.reconfigure("notify.command = ['/bin/false']");
    let pid = host.terminal("bob").nohup("sleep 600");
    host.set_boards(&[&running(&pid)]);
    watching.shell.line_with("bob is on your GPU 0");
    until(
        || host.read("status"),
        |status| status.contains("notify.command has failed: /bin/false"),
    );
}

#[test]
fn users_text_stays_text() {
    let host = Host::start(&[""], KEEP_NOTICES);
    install_sendmail(&host, SENDMAIL);
    let alice = Screen::open(&host, "alice", "bash");
    let mut shell = host.terminal("alice");
    for address in ["-oQ/tmp@x", "a@b\nBcc: c@d", "a@b,c@d", "|sh@x"] {
        assert_eq!(shell.run(&format!("gpulock prefs 'email={address}'")).0, 2, "{address}");
    }
    shell.ok("gpulock prefs email=alice@example.org");
    let pid = host.terminal("bob").nohup(r#"python3 -c 'import time; open("/proc/self/comm", "w").write("\033[2J\rBcc: \"$(x)"); time.sleep(600)'"#);
    until(|| host.root(&format!("cat /proc/{pid}/comm")), |name| name.contains("Bcc"));
    host.set_boards(&[&running(&pid)]);

    let shown = r#"\x1b[2J\x0dBcc: "$(x)"#;
    assert_has(alice.shell.line_with("bob is on your GPU"), shown);
    host.await_told("alice", "intruded", shown);
    let mail = until(|| host.log("mail"), |mail| mail.contains("stops these"));
    let (headers, body) = mail.split_once("\n\n").unwrap();
    assert!(!headers.contains("Bcc") && body.contains(shown), "{mail}");
}
