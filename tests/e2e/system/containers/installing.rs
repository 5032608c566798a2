//! The proxy is on by default, and nothing that befalls it costs the server its Docker.

use super::*;

const PROXY: &str = "/usr/libexec/gpulock/gpulock-docker";

fn install(host: &Host) -> String {
    host.root(&format!("{INSTALL} /tmp/gpulock.deb"))
}

fn reloads(host: &Host) -> String {
    host.root("journalctl -o cat _PID=1 | grep -c '^Reloading\\.*$'; true")
}

fn is_diverted(host: &Host) -> bool {
    host.root("/usr/share/gpulock/docker-socket is-diverted; echo $?") == "0"
}

#[test]
fn an_installation_names_containers_with_boards_and_a_disable_outlasts_upgrades() {
    let host = Host::before_installation();
    host.root(&format!("docker run -d --name old --gpus all cuda {SERVE}"));
    host.root(&format!("docker run -d --name nvidia-free box {SERVE}"));
    let (pid, before) = (host.inspect("old", "State.Pid"), reloads(&host));
    let said = install(&host);
    assert_has(&said, "and get their maker's when they are next made: old\n");
    assert_has(&said, "can cut these containers off from their GPUs: old\n");
    assert_eq!((host.inspect("old", "State.Pid"), reloads(&host)), (pid, before.clone()));
    let [_alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    assert_eq!(bob.given("--gpus all cuda"), "1");

    host.root("systemctl stop docker.socket docker; systemctl start docker");
    until(|| is_diverted(&host), |it| *it);
    host.root("docker start nvidia-free");

    // An upgrade cuts off no client, and the new proxy takes over when the old one has none.
    host.root("docker rm -f old");
    let proxy = || host.root("systemctl show -P MainPID gpulock-docker");
    let (old, mut attached) = (proxy(), host.terminal("carol"));
    attached.begin("docker logs -f nvidia-free");
    bob.begin("docker exec nvidia-free sh -c 'echo begun; until [ -e /go ]; do sleep 0.1; done; echo whole'");
    bob.line_with("begun");
    install(&host);
    let after = reloads(&host);
    assert_ne!(after, before);
    install(&host);
    assert_eq!((reloads(&host), proxy()), (after, old.clone()));
    host.root("docker exec nvidia-free touch /go");
    assert_eq!(bob.finish(), (0, "whole".into()));
    host.root("docker rm -f nvidia-free");
    until(proxy, |pid| *pid != old && pid != "0");
    assert_eq!(bob.given("--gpus all cuda"), "1");

    host.root("systemctl disable --now gpulock-docker.socket");
    install(&host);
    host.root("systemctl restart docker.socket docker");
    assert_eq!(bob.given("--gpus all cuda"), "all");
}

#[test]
fn a_docker_that_comes_later_has_the_proxy_and_one_that_it_cannot_reach_is_left_alone() {
    let host = Host::before_installation();
    host.root("systemctl stop docker.socket docker; mv /lib/systemd/system/docker.socket /tmp; systemctl daemon-reload");
    assert!(!install(&host).contains("Docker"));
    host.root("mv /tmp/docker.socket /lib/systemd/system; systemctl daemon-reload; systemctl start docker");
    assert_eq!(host.login("bob").given("--gpus all cuda"), "0");

    host.root("apt-get -q -y purge gpulock && chgrp bob /run/docker.sock");
    assert_has(install(&host), "Docker is left alone, since the proxy before it has not started");
    assert_eq!(host.terminal("bob").given("--gpus all cuda"), "all");
    assert_has(
        host.root("gpulock doctor; true"),
        "FAULT docker: /run/docker.sock is not the proxy's",
    );
}

#[test]
fn docker_answers_while_the_proxy_is_killed_hangs_or_cannot_start() {
    let host = Host::with_proxy("");
    let mut bob = host.login("bob");
    for signal in ["KILL", "STOP"] {
        host.root(&format!("systemctl kill -s {signal} gpulock-docker"));
        bob.ok("docker ps && docker run --rm box true");
        assert_eq!(bob.given("--gpus all cuda"), "0", "{signal}");
    }
    host.root(&format!("chmod -x {PROXY}; systemctl kill -s KILL gpulock-docker"));
    bob.ok("docker ps && docker run --rm box true");
    host.root("systemctl restart docker");
    bob.ok("docker ps");
    assert!(!is_diverted(&host));
    host.root(&format!("chmod +x {PROXY}"));
    until(|| is_diverted(&host), |it| *it);
    assert_eq!(bob.given("--gpus all cuda"), "0");
}

#[test]
fn a_purge_fails_no_request_and_a_container_keeps_the_socket_that_it_has_mounted() {
    let host = Host::with_proxy("");
    let mut bob = host.login("bob");
    bob.ok(&format!("docker run -d --name watcher -v /run/docker.sock:/docker.sock box {SERVE}"));
    let mounted =
        format!("docker -H unix:///proc/{}/root/docker.sock", host.inspect("watcher", "State.Pid"));
    bob.begin("until [ -e /tmp/go ]; do docker ps -q && docker run --rm box true || echo FAILED; done | grep -c FAILED");
    assert_has(host.root("apt-get -q -y purge gpulock"), "Docker has its socket back");
    host.root("touch /tmp/go");
    assert_eq!(bob.finish().1, "0");
    // That is longer than the watchdog's time.
    host.root("sleep 18");
    assert_eq!(host.root(&format!("{mounted} run --rm --gpus all cuda cat /given")), "all");
    let proxy = host.root("pidof gpulock-docker");
    host.root("docker rm -f watcher");
    host.await_exit(&proxy);

    // Nor does a new installation need a reload.
    host.root(&format!("docker run -d --gpus device=3 cuda {SERVE}"));
    install(&host);
    assert_eq!(bob.given("--gpus all cuda"), "0");
}
