//! `gpulock serve`: its page, its metrics and its manners.

use std::collections::BTreeSet;

use crate::harness::{Host, assert_has, until};

/// As `nobody`. Returns its pid.
pub fn serve(host: &Host) -> String {
    let pid = host.terminal("nobody").nohup("gpulock serve");
    until(
        || host.root("curl -so /dev/null -w '%{http_code}' localhost:9566; true"),
        |code| code == "200",
    );
    pid
}

/// alice is on board 0 without a hold, and carol waits for it.
fn busy_host() -> Host {
    let host = Host::in_lab(&["", ""], "");
    host.start_daemon();
    host.root("cd /tmp; cp /usr/bin/python3 '<img src=x>'; ln -s /bin/true '<i>x'; cd");
    let pid = host
        .terminal("alice")
        .nohup("'/tmp/<img src=x>' -c 'import time; time.sleep(600)' --key=secret");
    host.set_boards(&[
        &format!("process = [{{ pid = {pid}, memory = 2048, utilization = 80 }}]"),
        "",
    ]);
    host.enqueue(&mut host.terminal("carol"), "gpulock run --gpu 0 -- '/tmp/<i>x' secret");
    host
}

#[test]
fn the_page_follows_a_lock_shows_names_as_text_and_says_when_it_is_stale() {
    let host = busy_host();
    let server = serve(&host);
    assert_has(host.read("0/processes"), "secret");
    assert!(
        !host.root("curl -s localhost:9566/page.json localhost:9566/metrics").contains("secret")
    );
    host.install("fixtures/browser.py", "/tmp/browser.py");
    host.install("fixtures/visit_page.py", "/tmp/visit_page.py");
    assert_has(
        host.root(&format!("python3 /tmp/visit_page.py {} {server}", host.daemon_pid())),
        "the page is right",
    );
}

#[test]
fn promtool_accepts_the_metrics_and_the_manual_lists_them_all() {
    let host = busy_host();
    host.root(r#"echo 'a"b\c:x:3000:3000::/:/bin/sh' >> /etc/passwd"#);
    host.terminal("3000").ok("gpulock lock 1 --hog");
    host.terminal("bob").fails("gpulock lock");
    serve(&host);
    let metrics = host.root("curl -s localhost:9566/metrics | tee /tmp/metrics");
    assert_eq!(host.root("promtool check metrics < /tmp/metrics"), "");
    for line in [
        r#"gpulock_board_state{board="0",state="busy"} 1"#,
        r#"gpulock_board_utilization_ratio{board="0"} 0.8"#,
        r#"gpulock_board_user_memory_bytes{board="0",user="alice"} 2147483648"#,
        r#"gpulock_board_owner{board="1",user="a\"b\\c"} 1"#,
        r#"gpulock_user_waiters{user="carol"} 1"#,
        r#"gpulock_refusals_total{reason="busy"} 1"#,
    ] {
        assert_has(&metrics, &format!("\n{line}\n"));
    }
    let served = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let manual =
        include_str!("../../docs/files.md").lines().filter(|line| line.starts_with("| `gpulock_"));
    let documented =
        manual.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    assert_eq!(BTreeSet::from_iter(served), BTreeSet::from_iter(documented));

    host.signal_daemon("KILL");
    until(
        || host.root("curl -s localhost:9566/metrics | grep -v '^#'"),
        |metrics| metrics == "gpulock_up 0",
    );
}

#[test]
fn it_keeps_to_loopback_only_reads_and_outlasts_bad_clients() {
    let host = Host::in_lab(&[""], "");
    host.start_daemon();
    serve(&host);
    assert_has(host.root("ss -Hltn 'sport = 9566'"), "127.0.0.1:9566");
    let code =
        |options: &str| host.root(&format!("curl -so /dev/null -w '%{{http_code}}' {options}"));
    assert_eq!(code("-d 1 localhost:9566/metrics"), "405");
    assert_eq!(code("--path-as-is localhost:9566/../etc/passwd"), "404");
    assert_eq!(code("-I 'localhost:9566/metrics?x=1'"), "200");

    // One machine's silent connections keep nobody else out, and are closed after a while.
    let mut bob = host.terminal("bob");
    let program = r#"
import socket, urllib.request
silent = [socket.create_connection(("127.0.0.1", 9566), source_address=("127.0.0.2", 0)) for _ in range(100)]
print(urllib.request.urlopen("http://127.0.0.1:9566/metrics").status, silent[0].recv(1))
with socket.create_connection(("127.0.0.1", 9566)) as rude:
    rude.sendall(b"\0nonsense\r\n\r\n")
    print(rude.recv(12))"#;
    assert_eq!(bob.python(program), "200 b''\nb'HTTP/1.1 400'");
    assert_has(bob.fails("gpulock serve"), "cannot listen on 127.0.0.1:9566");
    assert_eq!(bob.run("gpulock serve --listen 9566").0, 2);
}
