//! What the proxy leaves alone.

use super::*;

#[test]
fn streams_builds_and_uploads_pass_through_unbuffered() {
    let host = Host::with_proxy("");
    let mut bob = host.login("bob");
    bob.ok("head -c 200M /dev/urandom > /tmp/large");
    let sum = bob.ok("md5sum < /tmp/large");
    // The answer comes only once the input has been closed.
    assert_eq!(bob.ok("docker run --rm -i --gpus all cuda md5sum < /tmp/large"), sum);
    bob.ok("docker run -d --name web box sh -c 'echo first; exec sleep 600'");
    assert_eq!(bob.ok("docker cp -q /tmp/large web:/ 2>/dev/null || docker cp /tmp/large web:/; docker exec web cat /large | md5sum"), sum);
    bob.ok("mkdir /tmp/build && cd /tmp/build && mv /tmp/large . && printf 'FROM box\\nCOPY large /\\n' > Dockerfile");
    for buildkit in ["DOCKER_BUILDKIT=0", ""] {
        bob.ok(&format!("{buildkit} docker build -q --no-cache -t built ."));
        assert_eq!(bob.ok("docker run --rm built sh -c 'md5sum < /large'"), sum);
    }
    let peak = host
        .root("awk '/VmHWM/ {print $2}' /proc/$(systemctl show -P MainPID gpulock-docker)/status");
    assert!(peak.parse::<u32>().unwrap() < 20 << 10, "the proxy has had {peak} KiB");

    let mut logs = host.login("bob");
    logs.begin("docker logs -f web");
    logs.line_with("first");
    let terminal = Screen::open(&host, "bob", "bash");
    terminal.shell.send("docker exec -it web sh -c 'echo ready$?; read word; echo got $word$?'\n");
    terminal.shell.line_with("ready0");
    terminal.shell.send("it\n");
    terminal.shell.line_with("got it0");

    let post = |body: &str| {
        format!(
            "import http.client, socket\nc = http.client.HTTPConnection('docker')\nc.sock = socket.socket(socket.AF_UNIX)\n\
                 c.sock.connect('/run/docker.sock')\n{body}\nr = c.getresponse()\nprint(r.status, r.read().decode())"
        )
    };
    assert_has(
        bob.python(&post("c.request('POST', '/containers/create', '{')")),
        "400 {\"message\":\"gpulock: The container's description",
    );
    let announce = "c.request('POST', '/containers/create', headers={'Content-Length': 9 << 20})";
    assert_has(
        bob.python(&post(announce)),
        "413 {\"message\":\"gpulock: A container's description can have 8 MiB",
    );
}

#[test]
fn the_proxy_is_unprivileged_opens_docker_to_nobody_new_and_is_checked_by_doctor() {
    let host = Host::with_engines("");
    let socket = || host.root("stat -c '%U %G %a' /run/docker.sock; cat /etc/docker/daemon.json");
    let before = socket();
    host.root(&format!("docker run -d --name old --gpus all cuda {SERVE}"));
    let pid = host.inspect("old", "State.Pid");
    host.root("systemctl enable --now gpulock-docker.socket");
    assert_eq!((socket(), host.inspect("old", "State.Pid")), (before, pid));
    let [mut bob, mut ada] = ["bob", "ada"].map(|user| host.login(user));
    assert_has(bob.run("gpulock doctor").1, "ok    docker: Docker answers through the proxy");
    let status = host.root("cat /proc/$(systemctl show -P MainPID gpulock-docker)/status");
    assert!(
        !status.contains("Uid:\t0\t") && status.contains("CapEff:\t0000000000000000"),
        "{status}"
    );
    for socket in
        ["/run/docker.sock", "/run/gpulock-docker/docker.sock", "/run/gpulock-docker/proxy.sock"]
    {
        assert_has(ada.fails(&format!("docker -H unix://{socket} ps")), "permission denied");
    }
    let admit = r#"{"version":1,"body":{"admit_container":{"token":1,"name":"x","gpus":"all","maker":1000}}}"#;
    let ask = format!(
        "import socket\ns = socket.socket(socket.AF_UNIX)\ns.connect('/run/gpulock/socket')\ns.send(b'{admit}\\n')\nprint(s.recv(999))"
    );
    assert_has(bob.python(&ask), "Only root may speak for another user");

    // The proxy does not start a Docker that has been stopped, and follows a change of its cgroup driver.
    host.root("docker rm -f old && systemctl stop docker.service && sleep 2.5");
    assert_eq!(host.root("systemctl is-active docker.service; true"), "inactive");
    host.root(r#"sed -i 's/^{/{"exec-opts": ["native.cgroupdriver=cgroupfs"], "default-runtime": "nvidia", /' /etc/docker/daemon.json"#);
    bob.ok(&format!("docker run -d --name web cuda {SERVE}"));
    host.set_boards(&[&running(&host.await_container(0, "web")), "", "", ""]);
    assert_eq!(host.json("0/status.json")["processes"][0]["user"], "bob");

    host.root("ln -f /run/gpulock-docker/docker.sock /run/docker.sock");
    assert_has(bob.run("gpulock doctor").1, "FAULT docker: /run/docker.sock is not the proxy's");
    host.root("systemctl restart gpulock-docker");
    assert_has(bob.run("gpulock doctor").1, "ok    docker");
}
