//! Three hosts, each with its own daemon and sshd, and a real Prometheus.

use serde_json::Value;

use crate::harness::{Host, Shell, assert_has, running, until};

const HOSTS: &str = "--hosts gpu1,gpu2,gpu3:9566";
const PROMETHEUS: &str = "--prometheus http://localhost:9090";

/// bob holds all of gpu1 and one board of gpu3. gpu2 has A100s.
fn lab() -> (Host, Shell) {
    let host = Host::in_lab(&[""], "");
    let job = host.terminal("bob").nohup("sleep 600");
    for (n, first, rest) in [(1, &*running(&job), ""), (2, "", "model = 'a100'"), (3, "", "")] {
        host.write(
            &format!("/run/sim/gpu{n}.toml"),
            &format!("[[board]]\n{first}\n{rest}\n[[board]]\n{rest}"),
        );
    }
    host.install("fixtures/three_hosts.sh", "/tmp/three_hosts.sh");
    host.install("../etc/monitoring/alerts.yml", "/tmp/alerts.yml");
    host.root("/tmp/three_hosts.sh");
    host.root(&format!("{} && {}", bob(1, "lock 0,1 --hog"), bob(3, "lock 0 --hog")));
    let mut alice = host.terminal("alice");
    until(
        || alice.run(&format!("gpulock fleet {PROMETHEUS}")).1,
        |shown| shown.matches(" bob").count() == 3 && shown.contains("gpu2"),
    );
    (host, alice)
}

fn bob(on: u32, command: &str) -> String {
    format!("on {on} setpriv --reuid bob gpulock {command}")
}

fn ask(host: &Host, query: &str) -> Vec<Value> {
    let answer =
        host.root(&format!("curl -s localhost:9090/api/v1/query --data-urlencode 'query={query}'"));
    let result = serde_json::from_str::<Value>(&answer).unwrap()["data"]["result"].take();
    result.as_array().unwrap_or_else(|| panic!("{query}: {answer}")).clone()
}

#[test]
fn prometheus_takes_the_rules_and_every_query_of_the_dashboard_has_data() {
    let (host, _) = lab();
    assert_has(host.root("promtool check rules /tmp/alerts.yml"), "SUCCESS: 12 rules found");
    // One request that has waited, and one that still does.
    host.root(&format!(
        "{} && {} && setsid -f {} >/dev/null",
        bob(2, "lock 0 --for 1s"),
        bob(2, "lock -q 0 --wait").replace("bob", "carol"),
        bob(1, "run -q --gpu 0 -- true").replace("bob", "carol")
    ));

    let dashboard: Value =
        serde_json::from_str(include_str!("../../etc/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert_eq!(queries.len(), 16);
    for query in
        queries.iter().map(|it| it.replace("$instance", ".+").replace("$__rate_interval", "1m"))
    {
        until(
            || (&query, ask(&host, &query)),
            |(_, data)| !data.is_empty() && data[0]["value"][1] != "NaN",
        );
    }

    assert_eq!(ask(&host, "ALERTS").len(), 0);
    host.root("ip link set to3 down");
    host.write("/run/sim/gpu2.toml", "[[board]]\nlost = true\n[[board]]\nrecovery = 1");
    let alerts = || {
        let name =
            |it: &Value| format!("{} {}", it["metric"]["alertname"], it["metric"]["instance"]);
        let mut names: Vec<_> = ask(&host, "ALERTS").iter().map(name).collect();
        names.sort();
        names
    };
    until(alerts, |alerts| {
        alerts
            == &[
                r#""GpulockBoardLost" "gpu2:9566""#,
                r#""GpulockBoardNeedsRecovery" "gpu2:9566""#,
                r#""GpulockUnreachable" "gpu3:9566""#,
            ]
    });
    assert_has(host.root("curl -s localhost:9090/api/v1/alerts"), "nvidia-smi --gpu-reset -i 1;");
}

#[test]
fn fleet_shows_every_host_from_either_source_and_marks_one_that_is_down() {
    let (host, mut alice) = lab();
    let shown = alice.ok(&format!("gpulock fleet {HOSTS}"));
    assert_eq!(shown, alice.ok(&format!("gpulock fleet {PROMETHEUS}")));
    assert_has(
        &shown,
        "gpu1: 0 of 2 free, 0 waiting\n      0 GTX TITAN X                0%    0.1/12 held      bob\n",
    );
    assert_has(&shown, "gpu2: 2 of 2 free, 0 waiting\n      0 A100-SXM4-80GB");

    assert_has(alice.fails("gpulock fleet"), "name the servers");
    host.write("/etc/gpulock/config.toml", "\u{feff}[fleet]\r\nprometheus = 'localhost:9090'\r\n");
    assert_eq!(alice.ok("gpulock fleet"), shown);
    alice.ok("mkdir -p ~/.config/gpulock; echo 'fleet.hosts = [\"gpu3\"]' > ~/.config/gpulock/config.toml");
    let json: Value = serde_json::from_str(&alice.ok("gpulock fleet --json")).unwrap();
    assert_eq!(
        (json["hosts"].as_array().unwrap().len(), &json["hosts"][0]["boards"][0]["owner"]),
        (1, &"bob".into())
    );

    host.root("ip link set to1 down");
    for source in [HOSTS, PROMETHEUS] {
        let shown = until(
            || alice.ok(&format!("gpulock fleet {source}")),
            |shown| shown.contains("gpu1: unreachable"),
        );
        assert_has(shown, "gpu3: 1 of 2 free");
    }
    assert_eq!(alice.run("gpulock fleet --prometheus localhost:1").0, 69);
}

#[test]
fn run_lands_on_the_free_host_with_its_arguments_input_and_status_intact() {
    let (host, mut alice) = lab();
    let show = r#"sh -c 'hostname; pwd; echo $CUDA_VISIBLE_DEVICES; printf "[%s]" "$@"; cat; exit 7' sh 'a  b' "it's" '$HOME;*' '' 'back\slash' $'two\nlines'"#;
    for source in [HOSTS, PROMETHEUS] {
        let output = alice
            .run(&format!("(cd /tmp; echo input | gpulock fleet {source} run -q -n 2 -- {show})"));
        assert_eq!(
            output,
            (7, "gpu2\n/tmp\n0,1\n[a  b][it's][$HOME;*][][back\\slash][two\nlines]input".into())
        );
        until(|| host.root("on 2 cat /run/gpus/free"), |free| free == "0,1");
    }
    let run = format!("gpulock fleet run {HOSTS}");
    assert_eq!(
        alice.ok(&format!("cd /; {run} --model titan -- hostname")),
        "gpulock: running on gpu3, GPU 1.\ngpu3"
    );
    // A full host is not asked, and gpu3 is full until it has seen that login end.
    until(|| alice.ok(&format!("gpulock fleet {HOSTS}")), |shown| shown.contains("gpu3: 1 of 2"));
    let (status, said) = alice.run(&format!("{run} -n 2 --model titan -- true"));
    assert_eq!((status, said.matches("bob").count() > 0), (75, true), "{said}");
    assert_has(said, "gpu2: it has too few such boards");
    // The login's own board is not kept beside the job's.
    until(|| host.root("on 2 cat /run/gpus/free"), |free| free == "0,1");
    assert_eq!(
        alice
            .ok(&format!("{run} -q --gpu 1 --model a100 -- sh -c 'cat /run/gpus/0/holds | wc -l'")),
        "0"
    );
    // Nor was a full host troubled for jobs that it could not take.
    assert_eq!(host.root("on 1 gpulock status --json | grep -c '\"busy\": [0-9]'; true"), "0");

    // These are also gpulock's and ssh's own ways of saying that nothing was run.
    for code in [75, 69, 255] {
        let output = alice.run(&format!("{run} -q -- sh -c 'echo ran >> /tmp/runs; exit {code}'"));
        assert_eq!((output.0, host.root("cat /tmp/runs; rm /tmp/runs")), (code, "ran".into()));
    }
    for (signal, code) in [("INT", 130), ("KILL", 137), ("TERM", 143)] {
        assert_eq!(alice.run(&format!("{run} -q -- sh -c 'kill -{signal} $$'")).0, code);
    }
    let cut_off = "echo ran >> /tmp/runs; kill -KILL $(ps -o ppid= $PPID); sleep 1";
    assert_eq!(
        (alice.run(&format!("{run} -q -- sh -c '{cut_off}'")).0, host.root("cat /tmp/runs")),
        (255, "ran".into())
    );
    assert_eq!(host.root("ls /tmp | grep gpulock-fleet; true"), "");
}

#[test]
fn run_goes_on_to_the_next_host_if_the_boards_have_gone_or_the_host_is_down() {
    let (host, mut alice) = lab();
    // What it is told of the hosts is as it was: gpu2 has the most room.
    let metrics =
        "for n in 1 2 3; do mkdir /tmp/old$n && curl -so /tmp/old$n/metrics gpu$n:9566/metrics &&
        setsid -f on $n python3 -m http.server -d /tmp/old$n 8000 >/dev/null 2>&1; done";
    host.root(metrics);
    let stale = "gpulock fleet --hosts gpu1:8000,gpu2:8000,gpu3:8000";
    until(|| alice.ok(stale), |shown| !shown.contains("unreachable"));
    let job = "run -q -- sh -c 'hostname; cat'";
    let lands =
        |alice: &mut Shell, fleet: &str| alice.ok(&format!("cd /; echo input | {fleet} {job}"));

    host.root(&bob(2, "lock 0,1 --hog"));
    assert_eq!(lands(&mut alice, stale), "gpu3\ninput");
    host.root(&bob(2, "unlock"));
    alice.ok("echo '[ $(hostname) != gpu2 ] || sleep 600' > ~/.bashrc");
    assert_eq!(lands(&mut alice, stale), "gpu3\ninput");
    host.root("kill $(cat /run/gpu2.pid)");
    assert_eq!(lands(&mut alice, stale), "gpu3\ninput");
    host.root("ip link set to2 down");
    assert_eq!(lands(&mut alice, &format!("gpulock fleet {HOSTS}")), "gpu3\ninput");

    // With --timeout it waits for a host.
    until(|| host.root("on 3 cat /run/gpus/free"), |free| free == "1");
    alice.begin("gpulock fleet --hosts gpu1,gpu3 run -n 2 --timeout 1h -- hostname");
    alice.line_with("waiting");
    host.root(&bob(3, "unlock"));
    assert_eq!(alice.finish(), (0, "gpulock: running on gpu3, GPU 0,1.\ngpu3".into()));
}

#[test]
fn on_a_terminal_the_command_has_one_and_ctrl_c_ends_it_and_its_hold() {
    let (host, mut alice) = lab();
    alice.ok("tmux new -d 'bash --norc'");
    let job = "[ -t 0 ] && echo on $(hostname); read line; echo got $line; sleep 600";
    host.write("/tmp/job", job);
    alice
        .ok(&format!("tmux send 'gpulock fleet run {HOSTS} -- sh /tmp/job; echo status $?' Enter"));
    for (shown, keys) in [("on gpu2", "typed Enter"), ("got typed", "C-c")] {
        alice.shows(shown);
        assert_eq!(host.root("on 2 cat /run/gpus/free"), "1");
        alice.ok(&format!("tmux send {keys}"));
    }
    alice.shows("status 130");
    until(|| host.root("on 2 cat /run/gpus/free"), |free| free == "0,1");
}

#[test]
fn prometheus_is_read_over_https_only_with_a_certificate_that_is_trusted() {
    let (host, mut alice) = lab();
    host.write("/tmp/tls.yml", "tls_server_config: { cert_file: tls.pem, key_file: tls.key }");
    host.root(
        "cd /tmp; new='openssl req -config /dev/null -x509 -newkey rsa:2048 -nodes'
        $new -subj /CN=lab -addext basicConstraints=CA:TRUE -keyout ca.key -out ca.pem &&
        $new -subj /CN=monitor -addext subjectAltName=DNS:localhost -CA ca.pem -CAkey ca.key -keyout tls.key -out tls.pem &&
        $new -subj /CN=other -addext basicConstraints=CA:TRUE -keyout other.key -out other.pem &&
        setsid -f prometheus --config.file=prometheus.yml --storage.tsdb.path=second --web.config.file=tls.yml --web.listen-address=127.0.0.1:9443 >/dev/null 2>&1",
    );
    let mut fleet = |authority: &str, name: &str| {
        alice.run(&format!(
            "SSL_CERT_FILE=/tmp/{authority}.pem gpulock fleet --prometheus https://{name}:9443"
        ))
    };
    until(|| fleet("ca", "localhost").1, |shown| shown.contains("gpu2: 2 of 2 free"));
    for (status, said) in [fleet("other", "localhost"), fleet("ca", "127.0.0.1")] {
        assert_eq!(status, 69);
        assert_has(said, "certificate");
    }
}
