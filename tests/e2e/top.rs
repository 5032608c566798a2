//! `gpulock top`, in tmux.

use crate::harness::{Host, Shell, assert_has, running, until};

fn start(host: &Host) -> Shell {
    let mut carol = host.terminal("carol");
    carol.ok("tmux -u new -d -x 80 -y 24 'bash --norc' \\; set -g status off");
    carol.ok("tmux send 'stty -g > /tmp/before; echo earlier; gpulock top; echo \"ended with $?\"; stty -g > /tmp/after' Enter");
    carol
}

/// Waits for one line with all of `parts`: a capture can catch a screen half drawn.
#[track_caller]
fn shows_line(tmux: &mut Shell, parts: &[&str]) {
    let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
    until(|| tmux.ok("tmux capture-pane -p"), |screen| screen.lines().any(has_all));
}

fn assert_restored(host: &Host, tmux: &mut Shell) {
    assert_has(tmux.shows("ended with 0"), "\nearlier\n");
    until(|| host.root("cmp /tmp/before /tmp/after; echo $?"), |status| status == "0");
    assert_eq!(tmux.ok("tmux display -p '#{alternate_on} #{cursor_flag}'"), "0 1");
}

#[test]
fn it_shows_owners_bars_plots_processes_and_the_queue_as_they_change() {
    let host = Host::with_boards(2);
    let mut tmux = start(&host);
    tmux.shows("2 of 2 free");
    let mut alice = host.terminal("alice");
    let job = alice.nohup("gpulock run -- sleep 600");
    host.until("0/owner", "alice");
    host.set_boards(&[&format!("utilization = 100\n{}", running(&job)), ""]);
    host.enqueue(&mut host.terminal("bob"), "gpulock run -n 2 -- true");

    tmux.shows("Queue: 1");
    shows_line(&mut tmux, &["▶ 0", "held", "alice", "━━━━━ 100%", "74°C"]);
    shows_line(&mut tmux, &["sleep 600", "bob"]);
    until(|| tmux.shows("GPU"), |screen| screen.chars().any(|it| ('⠁'..='⣿').contains(&it)));

    host.signal_daemon("STOP");
    tmux.shows("STALE");
    tmux.ok("tmux send Down");
    tmux.shows("Processes on GPU 1: 0");
    host.signal_daemon("CONT");
    until(|| tmux.shows("GPU"), |screen| !screen.contains("STALE"));
    tmux.ok("tmux send q");
    assert_restored(&host, &mut tmux);
}

#[test]
fn it_copes_with_64_boards_and_any_size_and_a_signal_restores_the_terminal() {
    let host = Host::with_boards(64);
    let mut tmux = start(&host);
    tmux.shows("board 1 of 64");
    tmux.shows("Queue: 0");
    tmux.ok("tmux send End");
    tmux.shows("▶ 63");
    tmux.shows("GPU 63, last 10 minutes");
    for (columns, rows) in [(1, 1), (20, 3), (40, 17), (80, 18), (30, 19)] {
        tmux.ok(&format!("tmux resize-window -x {columns} -y {rows} \\; send Home Down"));
        until(
            || tmux.shows("↑"),
            |screen| screen.lines().nth(rows - 1).is_some_and(|it| it.starts_with('↑')),
        );
    }
    tmux.ok("tmux resize-window -x 200 -y 90");
    until(|| tmux.shows("PROCESSES"), |screen| screen.matches("GTX TITAN X  ").count() == 64);
    tmux.ok("tmux resize-window -x 80 -y 24");
    let pid = tmux.ok("pgrep -f '^gpulock top'");
    tmux.ok(&format!("kill {pid}"));
    tmux.shows("ended with 0");
    until(|| host.root("cmp /tmp/before /tmp/after; echo $?"), |status| status == "0");

    // It goes with its terminal.
    tmux.ok("tmux send 'gpulock top' Enter");
    tmux.shows("board 1 of 64");
    let pid = tmux.ok("pgrep -f '^gpulock top'");
    tmux.ok("tmux kill-server");
    host.await_exit(&pid);
    assert_eq!(tmux.run("gpulock top").0, 2);
}
