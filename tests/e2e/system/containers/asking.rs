//! Which boards a container gets.

use super::*;

const COMPOSE: &str = "\
services:
  train:
    image: cuda
    network_mode: none
    command: sh -c 'echo given $$(cat /given)'
    deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}
  older:
    image: cuda
    network_mode: none
    runtime: nvidia
    command: sh -c 'echo given $$(cat /given)'
";

#[test]
fn every_way_of_asking_gives_only_the_makers_boards() {
    let host = Host::with_proxy("");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    for options in [
        "--gpus all cuda",
        "--gpus 1 cuda",
        "--gpus device=1 box",
        "--gpus \"device=$GPULOCK_UUIDS\" -e NVIDIA_VISIBLE_DEVICES=all box",
        "--runtime nvidia cuda",
        "--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=all box",
    ] {
        assert_eq!(bob.given(options), "1", "{options}");
    }
    assert_eq!(bob.given("--gpus 2 cuda"), "1,2");
    assert_eq!(alice.ok("sudo docker run --rm --gpus all cuda cat /given"), uuid(0));
    assert_eq!(host.terminal("root").given("--gpus all cuda"), "all");
    // Docker has known CDI names since release 25.
    if host.root("docker version -f '{{.Server.Version}}'").as_str() >= "25" {
        assert_eq!(bob.ok("docker run --rm --device nvidia.com/gpu=all box opens"), "1");
        assert_has(
            bob.fails("docker run --rm --device nvidia.com/gpu=0 box opens"),
            "belongs to alice",
        );
    }

    for (options, why) in [
        ("--gpus device=0 box", "GPU 0 belongs to alice. `gpulock status` shows the others"),
        ("--device /dev/nvidia0 box", "GPU 0 belongs to alice"),
        ("--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=1,0 box", "GPU 0 belongs to alice"),
        ("--gpus 4 box", "You asked for 4 and can have 3 now"),
        ("--gpus 5 box", "You asked for 5"),
        ("--gpus device=7 box", "There is no GPU"),
        ("--gpus all --cgroup-parent mine.slice box", "Leave out --cgroup-parent"),
    ] {
        let said = bob.fails(&format!("docker run --rm {options} true"));
        assert_has(&said, "Error response from daemon: gpulock: ");
        assert_has(said, why);
    }
    assert_has(
        bob.fails("docker run --pull never --gpus all missing true").to_lowercase(),
        "no such image",
    );

    host.write("/tmp/compose.yml", COMPOSE);
    let output = bob.ok("docker-compose -f /tmp/compose.yml -p lab up");
    assert_eq!(output.matches(&format!("given {}\n", uuid(1))).count(), 2, "{output}");
    host.until("free", "2,3");

    // Without NVIDIA's runtime the image's variable gives no board, so the container is left alone.
    let holds = host.events("hold_began").len();
    bob.ok("docker run --name plain cuda true");
    assert_eq!(
        [host.inspect("plain", "HostConfig.CgroupParent"), host.inspect("plain", "Config.Labels")],
        ["", "map[]"]
    );
    assert_eq!(host.events("hold_began").len(), holds);

    // Someone who has no board takes one, while there is one.
    let mut carol = host.login("carol");
    carol.ok("gpulock unlock --login");
    host.until("free", "2,3");
    assert_eq!(carol.given("--gpus all cuda"), "2");
    host.until("free", "2,3");
    alice.ok("gpulock lock 2,3");
    assert_has(
        carol.fails("docker run --gpus all cuda true"),
        "put `gpulock run -n COUNT --` before the command",
    );
}

#[test]
fn the_manuals_recipes_work_in_a_plain_login_without_the_proxy() {
    let host = Host::with_engines("");
    let _alice = host.login("alice");
    let mut bob = host.login("bob");
    bob.ok("podman import -q /tmp/box.tar box");
    let [docker, podman] = recipe("containers", "Without the proxy")[..2] else { panic!() };
    assert_eq!(bob.ok(&docker.replace("IMAGE", "cuda cat /given")), uuid(1));
    assert_eq!(bob.ok(&podman.replace("IMAGE", "-v /proc:/proc box opens")), "1");
    assert_has(bob.run("gpulock doctor").1, "warn  docker: Docker is here without gpulock's proxy");
}

#[test]
fn a_shared_service_holds_its_board_and_is_no_intruder() {
    let host = Host::installed(2);
    host.root("useradd --system ollama && mkdir /etc/systemd/system/ollama.service.d");
    host.write(
        "/usr/local/bin/ollama",
        "#!/bin/sh\necho $CUDA_VISIBLE_DEVICES > /tmp/sees\nexec sleep 600\n",
    );
    host.write(
        "/etc/systemd/system/ollama.service",
        "[Service]\nUser=ollama\nExecStart=/usr/local/bin/ollama serve\n",
    );
    host.write(
        "/etc/systemd/system/ollama.service.d/gpulock.conf",
        recipe("containers", "A shared service")[0],
    );
    host.root(
        "chmod 755 /usr/local/bin/ollama && systemctl daemon-reload && systemctl start ollama",
    );
    assert_eq!(host.await_lines("/tmp/sees"), "1");
    host.set_boards(&["", &running(&host.root("systemctl show -P MainPID ollama"))]);
    let board = host.json("1/status.json");
    assert_eq!(
        (&board["owner"], &board["processes"][0]["intruder"]),
        (&"ollama".into(), &false.into())
    );
    assert_eq!(["alice", "bob"].map(|user| host.login(user)).map(|mut it| it.devices()), ["0", ""]);
}
