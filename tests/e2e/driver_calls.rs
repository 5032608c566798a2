//! How much the daemon asks of the driver.

use crate::harness::{Host, running, until};

fn traced(driver: &str, boards: &[&str]) -> Host {
    let host = Host::without_daemon(boards, "");
    host.write_scenario(driver, boards);
    host.root("export GPUSIM_TRACE=/var/log/trace");
    host.start_daemon();
    host
}

fn calls(host: &Host, part: &str) -> usize {
    host.log("trace").lines().filter(|call| call.contains(part)).count()
}

/// Counted by samples, not by time.
fn lists_in_five_samples(host: &Host) -> usize {
    let (samples, lists) = (calls(host, "GetTemperature"), calls(host, "GetComputeRunning"));
    until(|| calls(host, "GetTemperature"), |now| *now >= samples + 5);
    calls(host, "GetComputeRunning") - lists
}

#[test]
fn the_lists_are_spared_while_nothing_changes_and_read_at_each_change_and_hand_over() {
    let host = traced("", &[""]);
    lists_in_five_samples(&host);
    assert!(lists_in_five_samples(&host) <= 2);

    // One job follows another, with just as much memory.
    let mut bob = host.terminal("bob");
    let [first, second] = ["sleep 600"; 2].map(|command| bob.nohup(command));
    host.set_boards(&[&running(&first)]);
    assert!(host.read("0/processes").starts_with(&format!("{first} bob")));
    host.await_samples();
    host.await_samples();
    host.write_scenario("", &[&running(&second)]);
    bob.ok(&format!("kill {first}; wait {first}; true"));
    host.await_samples();
    assert!(host.read("0/processes").starts_with(&format!("{second} bob")));

    let before = calls(&host, "GetComputeRunning");
    for _ in 0..5 {
        bob.ok("echo 1 > /run/gpus/0/lock && echo 0 > /run/gpus/0/lock");
    }
    assert!(calls(&host, "GetComputeRunning") >= before + 4);
}

#[test]
fn the_lists_are_never_spared_where_memory_does_not_follow_the_processes() {
    for board in ["memory_node = 1", "model = 'gb10'"] {
        assert!(lists_in_five_samples(&traced("", &[board])) >= 4, "{board}");
    }
}

#[test]
fn a_mismatched_driver_is_tried_ever_more_rarely_and_at_once_after_a_reload_or_an_installation() {
    for news in ["kill -HUP $(cat /run/gpufs.pid)", "touch /dev/nvidiactl"] {
        let host = traced("error = 18", &[""]);
        let attempt = |count| {
            until(|| calls(&host, "nvmlInit"), |made| *made >= count);
            std::time::Instant::now()
        };
        // The pauses are of 0.5, 1, 2, 4 and 8 s, and the next is of 16. Load only lengthens them.
        let (first, sixth) = (attempt(1), attempt(6));
        assert!((sixth - first).as_secs() >= 12);
        until(|| host.driver_processes(), String::is_empty);
        // The pause that the news begins is again the shortest.
        host.root(&format!("sleep 1; {news}"));
        attempt(10);
        host.write_scenario("", &[""]);
        host.until("free", "0");
    }
}
