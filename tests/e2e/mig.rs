//! MIG instances.

use crate::deny::DENY;
use crate::harness::{Host, KEEP_NOTICES, assert_has, until, uuid};

/// With a gap between its instances' indexes.
const SPLIT: &str = "model = 'a100'\nmig = true\nminor = 1
    instance = [{ profile = '3g.40gb' }, { profile = '1g.10gb', index = 2, gpu_instance = 9 }]";

fn mig_uuid(gigabytes: u32, gpu_instance: u32) -> String {
    format!("MIG-51300000-{gigabytes:04}-4000-8000-0000{gpu_instance:04x}0000")
}

#[test]
fn instances_are_listed_and_go_to_logins_and_jobs_by_uuid() {
    let host = Host::start(&[SPLIT, "minor = 0"], "");
    assert_eq!(
        host.root("cd /run/gpus; ls 0/mig; ls -d */mig; cd -P 0/mig/2/..; pwd"),
        "0\n2\n0/mig\n/run/gpus/0/mig"
    );
    assert_eq!(host.read("free"), "0/mig/0,0/mig/2,1");
    let read = |file: &str| host.read(&format!("0/mig/2/{file}"));
    assert_eq!(read("name"), "NVIDIA A100-SXM4-80GB MIG 1g.10gb");
    assert_eq!(
        ["memory_total", "utilization", "temperature", "minor"].map(read),
        ["9728", "N/A", "34", "1"]
    );
    assert_eq!(host.read(&format!("by-uuid/{}/uuid", mig_uuid(10, 9))), mig_uuid(10, 9));

    let mut alice = host.login("alice");
    assert_eq!((alice.devices(), host.read("0/mig/0/owner")), (mig_uuid(40, 1), "alice".into()));
    let mut bob = host.terminal("bob");
    assert_eq!(bob.put("1", "0/mig/0/lock"), "EBUSY");
    assert_has(bob.last_error(), "GPU 0/mig/0 belongs to alice");
    assert_eq!(bob.put("1", "0/lock"), "EOPNOTSUPP");
    let run = |selectors: &str| format!("gpulock run {selectors} -- printenv CUDA_VISIBLE_DEVICES");
    for selectors in
        ["", "--model 1g.10gb", "--gpu 0/mig/2", "--gpu 0:2", &format!("--gpu {}", mig_uuid(10, 9))]
    {
        assert_eq!(bob.ok(&run(selectors)), mig_uuid(10, 9));
    }
    assert_eq!(bob.ok(&run("--gpu 1")), uuid(1));
    assert_has(bob.fails(&run("-n 2")), "MIG instances are given one at a time");
    assert_eq!(bob.ok("gpu_lock --id $$; gpu_lock --id $$ 2>/dev/null"), "1\n-1");
    assert_eq!(host.terminal("root").put("200", "0/mig/0/power_limit"), "EOPNOTSUPP");

    let status = host.read("status");
    assert_has(&status, "1 of 3 free");
    assert_has(
        status.lines().find(|line| line.starts_with("0/mig/0 MIG 3g.40gb")).unwrap(),
        "alice",
    );
    assert!(status.lines().all(|line| line.len() <= 80), "{status}");
    host.root("grep -r . /run/gpus >/dev/null");

    host.signal_daemon("KILL");
    host.start_daemon();
    assert_eq!(host.read("0/mig/0/owner"), "alice");
    assert_eq!(host.root("echo 1 > /run/gpus/0/blocked; cat /run/gpus/0/mig/2/state"), "blocked");
}

#[test]
fn a_process_makes_only_its_own_instance_busy_and_an_xid_reaches_only_its_owner() {
    let host = Host::start(&[SPLIT], KEEP_NOTICES);
    let pid = host.terminal("carol").nohup("sleep 600");
    let on_first = SPLIT.replace("'3g.40gb'", &format!("'3g.40gb', process = [{{ pid = {pid} }}]"));
    host.set_boards(&[&on_first]);
    assert_eq!([host.read("0/mig/0/state"), host.read("free")], ["busy", "0/mig/2"]);

    let _logins = ["carol", "bob"].map(|user| host.login(user));
    host.set_boards(&[&format!("{on_first}\nxids = [{{ code = 31, gpu_instance = 9 }}]")]);
    host.await_told("bob", "xid", "GPU 0/mig/2 has reported Xid error 31");
    assert_eq!(host.events("xid").len(), 1);
    assert_eq!(host.events("intrusion").len(), 0);
}

#[test]
fn a_new_partitioning_between_pause_and_resume_is_picked_up() {
    let host = Host::start(&["model = 'a100'"], KEEP_NOTICES);
    let repartition = |board: &str| {
        host.root("gpulock pause");
        host.write_scenario("", &[board]);
        host.root("gpulock resume");
    };
    // Her programs would land on an instance, so nobody gets one while she holds the whole.
    let alice = host.login("alice");
    repartition(SPLIT);
    assert_eq!(host.read("free"), "");
    assert_eq!(host.json("0/mig/0/status.json")["reason"], "GPU 0 is still held as a whole");
    alice.exit();
    host.until("free", "0/mig/0,0/mig/2");

    let mut bob = host.login("bob");
    assert_eq!(bob.devices(), mig_uuid(40, 1));
    repartition(
        "model = 'a100'\nmig = true\ninstance = [{ profile = '2g.20gb' }, { profile = '2g.20gb' }]",
    );
    assert_eq!(host.read("free"), "0/mig/0,0/mig/1");
    assert_eq!(host.read(&format!("by-uuid/{}/state", mig_uuid(40, 1))), "lost");
    host.await_told("bob", "lost", "the driver no longer lists it");
    assert_eq!(host.login("carol").devices(), mig_uuid(20, 1));
    bob.exit();
    until(|| host.root("ls /run/gpus/0/mig"), |listed| listed == "0\n1");

    repartition("model = 'a100'");
    host.until("free", "0");
    until(|| host.path("/run/gpus/0/mig").exists(), |there| !there);
}

#[test]
fn the_filter_keeps_instances_of_one_board_apart() {
    let host = Host::with_nodes(&[SPLIT, "minor = 0"], DENY);
    // What the kernel driver would add to /proc. Its table goes by the board's minor.
    host.root(
        r#"mount -t tmpfs driver /proc/driver && mkdir /proc/driver/nvidia-caps /dev/nvidia-caps &&
        printf 'Character devices:\n195 nvidia\n4000 nvidia-caps\n' > /tmp/devices &&
        mount --bind /tmp/devices /proc/devices && n=3 && {
            echo config 1; echo monitor 2
            for gi in gpu{0,1}/gi{0..14}; do for cap in $gi $gi/ci{0..7}; do echo $cap/access $((n++)); done; done
            echo fabric-imex-mgmt $n
        } > /proc/driver/nvidia-caps/mig-minors &&
        for n in 2 147 148 219 220 273; do mknod -m 666 /dev/nvidia-caps/$(printf %03d $n) c 4000 $n; done"#,
    );
    host.start_daemon();
    let all = "opens /dev/nvidia[01] /dev/nvidia-caps/*";
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.login(user));
    assert_eq!(alice.ok(all), "1,2,147,148,273");
    assert_eq!(bob.ok(all), "1,2,219,220,273");
    assert_eq!(carol.ok(all), "0,2,273");
    assert_eq!(host.json("status.json")["warnings"], serde_json::json!([]));

    bob.ok("gpulock unlock 0/mig/2");
    assert_eq!((alice.ok(all), bob.ok(all)), ("1,2,147,148,273".into(), "2,273".into()));
    let job = format!("gpulock run --gpu 0/mig/2 -- sh -c 'echo $CUDA_VISIBLE_DEVICES; {all}'");
    assert_eq!(alice.ok(&job), format!("{}\n1,2,219,220,273", mig_uuid(10, 9)));

    // Her board does not come back, and another has its node.
    host.root("gpulock pause");
    host.write_scenario("", &["lost = true", "minor = 1"]);
    host.root("gpulock resume");
    assert_eq!((alice.ok(all), carol.ok(all)), ("2,273".into(), "1,2,273".into()));
}

#[test]
fn a_filter_that_cannot_tell_instances_apart_says_so() {
    let host = Host::with_nodes(&[SPLIT], DENY);
    host.root("mount -t tmpfs driver /proc/driver");
    host.start_daemon();
    assert_has(
        host.json("status.json")["warnings"].to_string(),
        "GPU 0/mig/0 is not in /proc/driver",
    );
    assert_eq!(host.login("alice").opens(), "1");
}
