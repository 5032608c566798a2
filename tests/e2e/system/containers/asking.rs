//! Which boards a container gets.

use super::*;

const COMPOSE: &str = "\
services:
  train:
    image: cuda
    network_mode: none
    command: sh -c 'echo given $$(cat /given)'
    deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}
  named:
    image: cuda
    network_mode: none
    command: sh -c 'echo given $$(cat /given)'
    deploy: {resources: {reservations: {devices: [{device_ids: ['0'], capabilities: [gpu]}]}}}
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
        "--gpus device=0 box",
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
        assert_eq!(bob.ok("docker run --rm --device nvidia.com/gpu=0 box opens 2>&-"), "1");
    }
    assert_eq!(
        bob.ok("docker run --rm --device /dev/nvidia0 box opens"),
        "WARNING: gpulock: this container has GPU 1 in place of GPU 0 (0 alice).\n1"
    );
    assert_eq!(bob.given("--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=1,0 box"), "1,2");
    assert_eq!(bob.given("--gpus device=3 box"), "3");
    let shows = "docker run --rm --gpus all --env CUDA_VISIBLE_DEVICES box sh -c 'echo $CUDA_VISIBLE_DEVICES'";
    assert_eq!(bob.ok(&format!("{shows} 2>/dev/null")), "0");
    host.until("free", "2,3");
    let holds = host.events("hold_began").len();
    assert_has(
        bob.ok("docker run --rm --gpus 0 cuda sh -c '! ls /given'"),
        "has no GPU, since it asks for 0",
    );
    assert_eq!(bob.given("--gpus 0 --runtime nvidia cuda"), "void");
    assert_eq!(host.events("hold_began").len(), holds);

    for (options, why) in [
        ("--gpus '\"device=0,1,2,3\"' box", "You asked for 4 and can have 3 now"),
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
    assert_eq!(output.matches(&format!("given {}\n", uuid(1))).count(), 3, "{output}");
    host.until("free", "2,3");

    // Without NVIDIA's runtime the image's variable gives no board, so the container is left alone.
    let holds = host.events("hold_began").len();
    bob.ok("docker run --name plain cuda true");
    assert_eq!(
        [host.inspect("plain", "HostConfig.CgroupParent"), host.inspect("plain", "Config.Labels")],
        ["", "map[]"]
    );
    assert_eq!(host.events("hold_began").len(), holds);

    let mut ada = host.terminal("ada");
    let booking = ada.ok("gpulock book -n 4 --at +3h --for 8h 2>/dev/null");
    assert_eq!(bob.given("--gpus all cuda"), "1");
    ada.ok(&format!("gpulock unbook {booking}"));

    // Someone who has no board takes one, while there is one.
    let mut carol = host.login("carol");
    carol.ok("gpulock unlock --login");
    host.until("free", "2,3");
    assert_eq!(carol.given("--gpus all cuda"), "2");
    host.until("free", "2,3");
    alice.ok("gpulock lock 2,3");
    assert_has(
        carol.fails("docker run --gpus all cuda true"),
        "put 'gpulock run -n COUNT --' before the command",
    );
}

#[test]
fn the_manuals_recipes_work_in_a_plain_login_without_the_proxy() {
    let host = Host::with_engines("");
    let _alice = host.login("alice");
    let mut bob = host.login("bob");
    bob.ok("podman import -q /tmp/box.tar box");
    let [podman, docker] = recipe("tools", "Containers")[..] else { panic!() };
    assert_eq!(bob.ok(&docker.replace("IMAGE", "cuda cat /given")), uuid(1));
    assert_eq!(bob.ok(&podman.replace("IMAGE", "-v /proc:/proc box opens")), "1");
    assert_has(bob.run("gpulock doctor").1, "warn  docker: Docker is here without gpulock's proxy");

    let all = "podman run --rm -v /proc:/proc --device nvidia.com/gpu=all box opens";
    let typed = format!("bash -ic 'eval \"$(gpulock shell-init bash)\"; {all}' 2>/dev/null");
    assert_eq!(bob.ok(&typed), "1");
    assert_eq!(bob.ok(&format!("gpulock run -q --gpu 2,3 -- {all}")), "2,3");
    assert_eq!(
        bob.ok(&format!(
            "gpulock wait {}; cat log",
            "$(gpulock submit -q -o log --gpu 3 -- ALL)".replace("ALL", all)
        )),
        "3"
    );
}

#[test]
#[ignore = "run by 'make test-apptainer'"]
fn a_program_in_apptainer_sees_only_its_users_boards() {
    let host = Host::with_engines("");
    host.install_tree("apptainer", "/opt/apptainer");
    let [_alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    for options in ["", "--cleanenv"] {
        let shows = format!(
            "env PATH=/opt/apptainer/bin:$PATH apptainer -s exec --nv {options} /tmp/box \
             sh -c 'echo ${{CUDA_VISIBLE_DEVICES-all}} $CUDA_DEVICE_ORDER'"
        );
        assert_eq!(bob.ok(&shows), "1 PCI_BUS_ID");
        assert_eq!(bob.ok(&format!("CUDA_VISIBLE_DEVICES=0 {shows}")), "1 PCI_BUS_ID");
        assert_eq!(bob.ok(&format!("gpulock run -q --gpu 2,3 -- {shows}")), "2,3 PCI_BUS_ID");
        host.write("/tmp/shows.sh", &shows);
        assert!(!host.root("su - carol -c 'sh /tmp/shows.sh'").contains(['0', 'a']));
    }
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
        recipe("tools", "A shared service")[0],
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
