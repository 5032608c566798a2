//! For how long a container keeps its boards.

use super::*;
use crate::deny::DENY;

fn await_stop(host: &Host, name: &str) {
    until(|| host.inspect(name, "State.Status"), |status| status == "exited");
}

fn in_jobs(config: &str) {
    let host = Host::with_proxy(&format!("jobs.grace = '1s'\n{config}"));
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    alice.ok("gpulock lock 3");
    let job = "gpulock run -q --gpu 2";
    let docker =
        |name: &str| format!("docker run -d --name {name} --gpus all --user 1000 cuda sleep 600");

    let said =
        bob.ok(&format!("{job} -- {}", docker("detached").replace("-d", "-d --restart always")));
    assert_has(said, "this container is part of a job, and so is not restarted");
    host.await_container(2, "detached");
    assert_eq!(bob.ok("docker exec detached cat /given"), uuid(2));
    assert_eq!(host.login("carol").devices(), "");
    let listed = bob.ok("gpulock jobs | grep container:detached");
    bob.ok(&format!("gpulock cancel {}", listed.split(' ').next().unwrap()));
    await_stop(&host, "detached");
    host.until("free", "2");

    assert_has(bob.fails(&format!("{job} -- docker run --gpus 2 cuda true")), "this job has GPU 2");
    assert_has(
        bob.ok(&format!("{job} -- docker run --rm --gpus device=1 cuda cat /given")),
        &format!("has GPU 2 in place of GPU 1 (a job has only its own).\n{}", uuid(2)),
    );
    let id = bob.submit(&format!("--gpu 2 -- docker run -d --name long --gpus all cuda {SERVE}"));
    until(|| bob.ok("docker ps"), |all| all.contains("long"));
    until(
        || host.json("2/status.json")["holds"].to_string(),
        |holds| holds.contains("\"exited\":true"),
    );
    bob.fails(&format!("timeout 2 gpulock wait {id}"));
    bob.ok(&format!("docker stop long && gpulock wait {id}"));
    bob.ok(&format!("{job} --time 5s -- {}", docker("timed")));
    await_stop(&host, "timed");
    host.await_told("bob", "timed_out", "container:timed");

    let id = bob.submit(&format!("--gpu 2 -- sh -c '{}; sleep 600'", docker("submitted")));
    until(|| bob.ok("docker ps"), |all| all.contains("submitted"));
    bob.ok(&format!("gpulock cancel {id}"));
    await_stop(&host, "submitted");

    // One that exists, as Compose's do, is the job's too, and a restart changes none of its terms.
    host.until("free", "2");
    bob.ok("docker run -d --name borrower --restart always --gpus device=2 cuda sleep 600 && docker stop -t 0 borrower");
    assert_has(
        bob.fails("gpulock run --gpu 1 -- docker start borrower"),
        "'gpulock run --gpu 2 -- docker start borrower' waits",
    );
    host.until("free", "2");
    bob.ok(&format!(
        "{job} --preemptible -- docker start borrower && docker restart -t 0 borrower"
    ));
    host.await_container(2, "borrower");
    assert_has(bob.fails("gpulock unlock 2"), "held by your running job");
    alice.ok(&format!("{job} -- true"));
    await_stop(&host, "borrower");
    assert_eq!(host.inspect("borrower", "HostConfig.RestartPolicy.Name"), "no");
}

#[test]
fn a_jobs_container_outlives_its_command_and_is_stopped_with_the_job_in_warn_mode() {
    in_jobs("");
}

#[test]
fn a_jobs_container_outlives_its_command_and_is_stopped_with_the_job_in_deny_mode() {
    in_jobs(DENY);
}

#[test]
fn a_restarted_container_takes_its_boards_again_or_stays_stopped() {
    let host = Host::with_proxy("");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    bob.ok(&format!("docker run -d --name web --restart always --gpus device=2 cuda {SERVE}"));
    let mut pid = host.await_container(2, "web");
    for restart in [
        "docker restart web",
        "kill -KILL PID",
        "systemctl restart docker",
        "systemctl restart docker.socket docker",
    ] {
        host.root(&restart.replace("PID", &pid));
        host.await_exit(&pid);
        pid = host.await_container(2, "web");
        assert_eq!(host.read("2/owner"), "bob", "{restart}");
    }

    // Whoever waits is ahead of a restart.
    let waiter = host.enqueue(&mut alice, "gpulock run --gpu 2 -- sleep 600");
    host.kill(&pid);
    host.await_told("bob", "container_stopped", "your container web is stopped");
    assert_eq!(host.events("container_stopped")[0]["container"], "web");
    await_stop(&host, "web");
    host.until("2/owner", "alice");
    assert_has(bob.fails("docker start web"), "GPU 2 belongs to alice");
    host.kill(&waiter);
    host.await_container(2, "web");

    // It comes back with its board, unless its user has stopped it meanwhile.
    for comes_back in [true, false] {
        host.root("gpulock drain 2 && systemctl restart docker");
        await_stop(&host, "web");
        host.root(if comes_back { "systemctl restart gpulock-docker" } else { "docker stop web" });
        host.root("gpulock undrain 2");
        if !comes_back {
            assert_eq!(host.root("ls /var/lib/gpulock-docker/"), "");
            bob.ok("docker start web");
        }
        host.await_container(2, "web");
    }

    // One that was made with a share needs only that again.
    bob.ok(&format!(
        "gpulock lock 3 --gpu-memory 2G && docker run -d --name small --gpus device=3 cuda {SERVE}"
    ));
    bob.ok("docker stop small && gpulock unlock 3");
    alice.ok("gpulock lock 3 --gpu-memory 1G");
    bob.ok("docker start small");
    host.await_container(3, "small");
    assert_eq!(host.read("3/shares"), "alice 1024 0\nbob 2048 0");
    bob.ok("docker rm -f small");
    alice.ok("gpulock unlock 3");
    host.until("free", "3");

    // One that is only made, or cannot start, keeps nothing.
    bob.fails("docker run --gpus device=3 cuda /missing");
    host.until("free", "3");
    bob.ok("docker create --gpus device=3 cuda true");
    assert_eq!(host.read("3/owner"), "bob");
    host.until("free", "3");
}

#[test]
fn containers_and_their_holds_outlive_the_proxy_and_the_daemon() {
    let host = Host::with_proxy("");
    let mut bob = host.login("bob");
    bob.ok(&format!("docker run -d --name web --restart always --gpus device=2 cuda {SERVE}"));
    let pid = host.await_container(2, "web");
    host.root("systemctl kill -s KILL gpulock-docker gpufs");
    until(|| bob.run("docker ps && gpulock status").0, |status| *status == 0);
    assert_eq!((host.await_container(2, "web"), host.holds(2).len()), (pid.clone(), 1));

    // Without the daemon nobody gets a board, and all else works. A restart is made up for afterwards.
    host.root("systemctl stop gpufs");
    assert_has(bob.fails("docker run --gpus all cuda true"), "No GPU can be given now");
    bob.ok("docker run --rm cuda true");
    host.kill(&pid);
    host.root("systemctl start gpufs");
    let pid = host.await_container(2, "web");

    host.root("systemctl disable --now gpulock-docker.socket");
    assert_eq!(bob.given("--gpus all cuda"), "all");
    assert_eq!(host.await_container(2, "web"), pid);
    host.root("systemctl enable --now gpulock-docker.socket");
    assert_eq!(bob.given("--gpus device=0 cuda"), "0");
    bob.ok("docker stop web");
    host.until("free", "1,2,3");

    host.root("apt-get -q -y purge gpulock");
    assert_eq!(bob.given("--gpus all cuda"), "all");
    assert_eq!(host.root("find /etc/systemd /run -name 'gpulock-docker.socket' -o -name proxy.sock 2>/dev/null; true"), "");
}
