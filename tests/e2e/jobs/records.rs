//! What is known of a job while it runs and afterwards, and how its user hears of it.

use serde_json::json;

use super::{host, reason};
use crate::harness::{Host, assert_has, recipe, until};

/// It has 200 MiB, which its four workers share, and one of them keeps a core busy.
const LOADER: &str = "import os, time\ndata = b'x' * (200 << 20)\n\
    workers = [os.fork() for _ in range(2)]\n\
    while not os.path.exists('/tmp/go'):\n    any(workers) and time.sleep(0.05)\n";

#[test]
fn an_arrays_failures_are_grouped_on_one_screen() {
    let host = host(4, "");
    host.write(
        "/tmp/job.sh",
        "case $SLURM_ARRAY_TASK_ID in\n\
         3|7|8|9) echo \"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate $RANDOM MiB\"; echo ====; exit 1;;\n\
         12) echo 'KeyError: lr' >&2; exit 1;;\nesac\n",
    );
    let mut alice = host.terminal("alice");
    alice.fails("cd; gpulock submit -qW --array 1-40 < /tmp/job.sh");
    let summary = alice.ok("gpulock jobs 1");
    assert!(summary.lines().count() < 24, "{summary}");
    for part in [
        "35 done, 5 failed",
        "Each took:",
        "\n4 failed: 3,7-9\n  It ran out of GPU memory. torch.OutOfMemoryError: CUDA out of memory.",
        "\n1 failed: 12\n  It exited with code 1. KeyError: lr\n'gpulock retry 1' runs them again.",
    ] {
        assert_has(&summary, part);
    }
    assert_has(alice.ok("gpulock jobs 1.3"), "It ran out of GPU memory.");
    let listed = ["--failed", "--all-tasks"]
        .map(|it| alice.ok(&format!("gpulock jobs 1 {it} | grep -c '^1\\.'")));
    assert_eq!(listed, ["5", "40"]);
}

#[test]
fn a_record_has_the_jobs_own_use_and_its_intruder() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    alice.submit("-- gate");
    let (own, his) = (host.await_gate("1"), host.terminal("bob").nohup("sleep 600"));
    host.set_boards(&[&format!(
        "process = [{{ pid = {own}, memory = 300, utilization = 20 }}, {{ pid = {his}, memory = 9000, utilization = 70 }}]"
    )]);
    until(|| host.job("1"), |job| job["peak_memory"] == 300 && job["mean_load"].as_u64() > Some(0));
    alice.ok("touch /tmp/go; gpulock wait 1");
    let job = host.job("1");
    assert!(job["peak_memory"] == 300 && job["mean_load"].as_u64() <= Some(20), "{job}");
    assert_eq!(job["notes"], json!(["bob has intruded on its GPU 0."]));
}

#[test]
fn ram_and_cpu_are_shown_for_a_job_and_a_login_and_a_job_of_run_leaves_a_record() {
    let host = host(2, "");
    host.write("/tmp/loader.py", LOADER);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    alice.nohup("gpulock run --mem 1G -- python3 /tmp/loader.py");
    bob.nohup("python3 /tmp/loader.py");
    let is_loader = |row: &serde_json::Value| {
        (200..300).contains(&row["ram"].as_u64().unwrap_or(0)) && row["cpu"].as_u64() > Some(5)
    };
    let loaders = || {
        let rows = host.json("status.json")["host_use"].take();
        let whose =
            |row: &serde_json::Value| json!([row["user"], row["job"], row["login"].is_number()]);
        Vec::from_iter(rows.as_array().unwrap().iter().filter(|it| is_loader(it)).map(whose))
    };
    until(loaders, |all| *all == [json!(["alice", "1", false]), json!(["bob", null, true])]);
    assert_has(host.read("status"), "RAM and CPU of alice: job 1 2");
    until(
        || host.job("1"),
        |job| {
            is_loader(job) && job["peak_ram"].is_number() && job["cpu_seconds"].as_u64() > Some(0)
        },
    );

    host.root("touch /tmp/go");
    let job = host.await_job("1", "ended");
    assert!(
        job["peak_ram"].as_u64() >= Some(200) && job["cpu_seconds"].as_u64() > Some(0),
        "{job}"
    );
    assert_eq!(
        [&job["submitted"], &job["mem"], &job["exit_code"]],
        [&json!(false), &json!(1024), &json!(null)]
    );
    host.reboot_daemon();
    for command in ["retry 1", "submit --after 1 -- true", "logs 1"] {
        assert_has(alice.fails(&format!("cd; gpulock {command}")), "was started by 'gpulock run'");
    }
    assert_has(alice.ok("gpulock cancel 1"), "has already ended");
    assert_eq!(
        alice.ok("gpulock run -- true; gpulock jobs | awk 'NR > 1 { print $1, $3 }'"),
        "1 ended\n2 ended"
    );
}

#[test]
fn jobs_that_give_their_memory_wait_for_each_other_while_boards_are_free() {
    let host = host(3, "");
    let most = host.json("status.json")["host_size"]["memory"].as_u64().unwrap() * 2 / 3;
    let mut alice = host.terminal("alice");
    alice.submit(&format!("--mem {most}M --array 1-2 -- gate"));
    host.await_gate("1.1");
    assert_has(reason(&host.job("1.2")), "of the host's memory, and other jobs leave");
    assert_eq!(alice.ok("gpulock run -n 2 -c 1 -- printenv OMP_NUM_THREADS"), "1");
    alice.ok("gpulock update 1 --mem 100M");
    host.await_gate("1.2");
}

#[test]
fn the_guides_recipe_sends_a_notice_with_only_its_users_rights() {
    let host = Host::in_lab(&[""], "");
    host.start_daemon();
    let phone = "import http.server as h\nclass Phone(h.BaseHTTPRequestHandler):\n def do_POST(s):\n  \
        print(s.rfile.read(int(s.headers['Content-Length'])).decode(), file=open('/var/log/phone', 'a'))\n  \
        s.send_response(200); s.end_headers()\n\
        server = h.HTTPServer(('127.0.0.1', 8080), Phone)\nopen('/tmp/up', 'w').write('up\\n')\nserver.serve_forever()\n";
    host.write("/tmp/phone.py", phone);
    host.terminal("root").nohup("python3 /tmp/phone.py");
    host.await_lines("/tmp/up");
    let [mut alice, mut ada] = ["alice", "ada"].map(|user| host.login(user));
    let lines = recipe("guide", "Hear of it on your phone")[0]
        .replace("https://ntfy.sh", "http://127.0.0.1:8080");
    assert_has(alice.ok(lines.trim()), "notify=/home/alice/notify");
    alice.submit("-J '@/etc/passwd $(id)' -- true");
    assert_has(host.await_lines("/var/log/phone"), "your job 1 (@/etc/passwd $(id)) is done.");

    alice.ok("printf '#!/bin/sh\\necho $(id -un) $(cat) >> told\\n' > notify");
    alice.submit("-- false");
    assert_has(host.await_lines("/home/alice/told"), r#"alice {"version":1,"notice":"job_failed""#);
    assert_has(ada.fails("gpulock prefs --user alice notify=/bin/true"), "Only a user themself");
    assert_has(
        host.terminal("root").fails("gpulock prefs notify=/bin/true"),
        "root cannot have one",
    );
    assert_has(alice.fails("gpulock prefs 'notify=curl -d @-'"), "without arguments");
}
