//! The page and `top` on a server with 32 boards, long names and something of everything.

use crate::harness::{Host, Shell, assert_has, until};
use crate::serve::serve;

/// These differ only after 21 characters.
const LONG: [&str; 2] = [
    "maximiliane.oberhauser-a@physics.example.org",
    "maximiliane.oberhauser-b@physics.example.org",
];
const PROGRAM: &str = "finetune_a_very_large_language_model_v2";

fn process(pid: &str) -> String {
    format!("[[board.process]]\npid = {pid}\nmemory = 9000\nutilization = 15\n")
}

/// Returns the shells too, with which some of the holds would end.
fn crowded() -> (Host, Vec<Shell>) {
    let mut boards = vec!["model = 'a100'\n".to_owned(); 32];
    boards[31] += &format!("mig = true\n{}", "[[board.instance]]\nprofile = '3g.40gb'\n".repeat(2));
    let host = Host::in_lab(&Vec::from_iter(boards.iter().map(String::as_str)), "");
    for (uid, name) in (3000..).zip(LONG) {
        host.root(&format!("echo {name}::{uid}:{uid}::/tmp:/bin/sh >> /etc/passwd"));
    }
    host.root(&format!(
        "cd /tmp; for name in {PROGRAM} step{{1..4}}; do cp /usr/bin/sleep $name; done"
    ));
    host.start_daemon();
    let [mut first, mut second, mut alice, mut bob, mut carol] =
        ["3000", "3001", "alice", "bob", "carol"].map(|user| host.terminal(user));

    first.ok("gpulock lock -q 0 --for 71h");
    (1..=4).for_each(|step| boards[0] += &process(&first.nohup(&format!("/tmp/step{step} 600"))));
    boards[0] += &process(&second.nohup("sleep 600"));
    boards[1] += &process(&second.nohup("sleep 600"));
    for shell in [&mut first, &mut second, &mut carol] {
        shell.ok("gpulock lock -q 2 --gpu-memory 4G");
    }
    boards[2] += &process(&second.nohup("sleep 600"));
    alice.nohup(&format!("gpulock run --gpu 3,4 --time 3h -- /tmp/{PROGRAM} 600"));
    host.until("3/owner", "alice");
    carol.ok("gpulock book 6,7 --at +2h --for 8h");
    host.root("gpulock drain 8 --reason 'its fan is failing'");
    second.ok(&format!("cd /tmp; gpulock submit --gpu 9 -o /dev/null --name {PROGRAM} --array 0-39 -- sh -c 'sleep $((GPULOCK_ARRAY_INDEX < 3 ? 0 : 600))'"));
    host.set_boards(&Vec::from_iter(boards.iter().map(String::as_str)));
    until(|| host.job("2")["tasks"].take(), |tasks| tasks["done"] == 3 && tasks["running"] == 1);
    host.enqueue(&mut bob, &format!("gpulock run --gpu 3,4,5 --time 2h -- /tmp/{PROGRAM} 600"));
    for hours in 1..=11 {
        host.enqueue(&mut first, &format!("gpulock run --gpu 3 --time {hours}h -- true"));
    }
    host.enqueue(&mut second, "gpulock run -n 31 --model a100 -- true");
    (host, vec![first, second, alice, bob, carol])
}

#[test]
fn the_page_clips_nothing_and_passes_axe_on_a_phone_and_a_desktop_in_both_schemes() {
    let (host, _shells) = crowded();
    serve(&host);
    host.install("../target/axe/axe.min.js", "/tmp/axe.js");
    host.install("fixtures/browser.py", "/tmp/browser.py");
    host.install("fixtures/crowded_page.py", "/tmp/crowded_page.py");
    let names = [
        LONG[0],
        LONG[1],
        PROGRAM,
        "MIG 3g.40gb",
        "over share",
        "model a100",
        "booked by carol",
        "3 of 40 ended",
    ];
    let mut root = host.terminal("root");
    root.begin(&format!(
        "python3 -u /tmp/crowded_page.py {} '{}'",
        host.daemon_pid(),
        names.join("' '")
    ));
    assert_has(root.finish().1, "the page is right");
}

#[test]
fn top_leads_with_what_can_be_had_and_shows_the_timeline_the_reasons_and_the_jobs() {
    let (host, _shells) = crowded();
    let mut tmux = host.terminal("carol");
    tmux.ok("tmux -u new -d -x 200 -y 80 'gpulock top'");
    tmux.shows("Now: 21 × A100-SXM4-80GB, free: GPU 10–30.");
    tmux.ok("tmux send Tab");
    for part in [
        &format!("█ {}, ends in 2d22h", LONG[0]),
        "B booked by carol from",
        "x drained",
        "█ alice, ends in 2h59m  ▒ bob's job 3, starting in",
        "▒ 7 more jobs, starting in",
        "R reserved for bob, who starts within",
    ] {
        tmux.shows(part);
    }
    tmux.ok("tmux send Tab");
    for part in [
        "GPU 3,4,5, for 2h; waited",
        "1 GPU is reserved for bob. It is expected to start at",
        "3 of 40 ended: 36 waiting, 1 running, 3 done",
    ] {
        tmux.shows(part);
    }
    tmux.ok("tmux resize-window -x 60 -y 12 \\; send End");
    tmux.shows(&format!("RAM and CPU of {}", LONG[1]));
}

#[test]
fn boards_that_stand_idle_while_someone_waits_are_counted_and_put_down_to_their_holders() {
    let host = Host::in_lab(&["", "", ""], "");
    host.start_daemon();
    serve(&host);
    let seconds = || -> f64 {
        let metric = "curl -s localhost:9566/metrics | sed -n 's/^gpulock_idle_while_waiting_seconds_total //p'";
        host.root(metric).parse().unwrap()
    };
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("gpulock lock 0");
    host.await_samples();
    host.await_samples();
    assert_eq!(seconds(), 0.0);

    host.enqueue(&mut bob, "gpulock run --gpu 0,1 -- true");
    until(seconds, |seconds| *seconds > 4.0);
    let idle = |by: &str| {
        host.root(&format!(
            "gpulock report --csv --by {by} | awk -F, 'NR > 1 && $NF > 0 {{print $1}}'"
        ))
    };
    assert_eq!((idle("board"), idle("user")), ("0\n1".into(), "alice".into()));
    assert_has(host.root("gpulock report --until 9999-12-31"), "UNHELD h   IDLE h");
}
