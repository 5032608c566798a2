//! Recordings of `nvidia-smi -q -x`, and the report that has one.

use crate::harness::{Host, STAND_IN, assert_has, until};

const RECORDING: &str = "/tmp/recordings/made-up.xml";

fn with_recordings() -> Host {
    let host = Host::without_daemon(&[""], "");
    host.install_tree("../tests/fixtures/recordings", "/tmp/recordings");
    host.install_tree("../tests/gpu", "/tmp/gpu");
    host.root("chmod -R a+rX /tmp/recordings /tmp/gpu");
    host
}

#[test]
fn recorded_boards_have_their_states_and_processes_that_are_not_this_machines() {
    let host = with_recordings();
    host.start_daemon_with(&format!("--simulate {RECORDING}"));
    let boards = ["0", "1", "1/mig/0", "1/mig/1", "2"];
    let states = boards.map(|board| host.read(&format!("{board}/state")));
    assert_eq!(states, ["free", "blocked", "busy", "free", "blocked"]);
    assert_has(host.read("1/mig/0/name"), "A100-PCIE-40GB MIG 3g.20gb");
    // This world has a pid 1 of its own.
    assert_eq!(
        host.read("0/processes"),
        "900100 N/A 1250 N/A N/A /home/ada/bin/chromium --type=gpu-process --token=secret\n\
         10000001 N/A 600 N/A N/A /usr/lib/xorg/Xorg"
    );
    assert_has(host.read("status"), "GPU 1/mig/0 is busy: it is in use without a hold, by python");
    assert_has(host.read("status"), "GPU 2 is blocked: the driver asks for a reset");
}

#[test]
fn the_replay_passes_and_fails_on_a_state_or_a_symbol_that_differs() {
    let host = with_recordings();
    let replay = "python3 /tmp/gpu/replay.py /tmp/recordings";
    host.root(
        "nm -D /usr/lib/gpulock/stand-in/* | grep -o 'nvml.*' > /tmp/recordings/symbols-1.txt",
    );
    assert_has(host.root(replay), " passed, 0 failed, 0 skipped");

    host.root("cd /tmp/recordings; sed -i /GetFieldValues/d symbols-1.txt; sed -i 's/`free`/`busy`/' README.md; cd");
    let output = host.root(&format!("! {replay}"));
    assert_has(&output, "FAIL made-up.xml by --nvml-lib: it is free, listed as busy");
    assert_has(&output, "but ['nvmlDeviceGetFieldValues']");
}

#[test]
fn a_recording_works_however_it_was_saved_or_is_refused_with_the_cause() {
    let host = with_recordings();
    let probe = |make: &str, file: &str| {
        let probed = format!("gpufs --probe --simulate /tmp/{file}");
        host.terminal("bob").run(&format!("{{ {make}; }} < {RECORDING} > /tmp/{file}; {probed}"))
    };
    let alike = "sed 's/GPU-0[^<]*/GPU-xxxx/'";
    for make in ["iconv -t UTF-16", "sed 's/$/\\r/'", "echo; cat", "tr -d '\\n'", alike] {
        let (status, calls) = probe(make, "smi.txt");
        let uuids = calls.lines().filter_map(|line| line.split_once("\"GPU-")).map(|it| it.1);
        assert_eq!((status, std::collections::BTreeSet::from_iter(uuids).len()), (0, 3), "{make}");
    }
    for (make, cause) in [
        ("head -20", "not the whole XML"),
        ("echo '$ nvidia-smi -q -x'; cat", "not the whole XML"),
        ("echo '==============NVSMI LOG=============='", "record it again with -q -x"),
        ("echo '<html/>'", "no <nvidia_smi_log>"),
        ("echo '<nvidia_smi_log/>'", "no <gpu>"),
        ("head -c 40M /dev/zero", "limit of 32 MiB"),
    ] {
        let (status, said) = probe(make, "smi.xml");
        assert_eq!(status, 1, "{said}");
        assert_has(said, cause);
    }
}

#[test]
fn doctors_report_has_every_part_but_no_secret_and_can_be_replayed() {
    let host = with_recordings();
    host.write("/usr/bin/nvidia-smi", &format!("#!/bin/sh\ncat {RECORDING}"));
    host.root(&format!("chmod 755 /usr/bin/nvidia-smi; cp {RECORDING} /run/sim/boards.toml"));
    host.start_daemon();
    host.write("/etc/gpulock/config.toml", "fleet.prometheus = http://ada:hunter2@monitor");
    let mut bob = host.terminal("bob");
    bob.ok("gpulock prefs email=bob@example.org");
    assert_has(
        bob.fails("gpulock doctor --report /report.xml"),
        "cannot be written to /report.xml",
    );
    assert_has(bob.fails(&format!("{STAND_IN} gpulock doctor --report ~/report.xml")), "hunter2");

    let report = bob.ok("cat ~/report.xml");
    for part in [
        "driver: 570.86.10",
        "FAULT driver: GPU 2 is kept back",
        "\n0\tGetFanSpeed\t",
        "\t31\n",
        ">chromium<",
    ] {
        assert_has(&report, part);
    }
    for secret in ["secret", "hunter2", "example.org", "/home/ada", "1320000000001"] {
        assert!(!report.contains(secret), "{secret} is in:\n{report}");
    }
    let before = host.read("free");
    host.signal_daemon("TERM");
    host.write("/etc/gpulock/config.toml", "");
    host.start_daemon_with("--simulate /home/bob/report.xml");
    until(|| host.read("free"), |free| *free == before);

    host.root("rm /usr/bin/nvidia-smi");
    bob.fails("gpulock doctor --report ~/other.xml");
    assert_has(bob.ok("cat ~/other.xml"), "<no_recording>\nnvidia-smi cannot be run");
}

#[test]
fn the_demo_plays_on_a_recording_also_where_no_board_is_free() {
    let busy = "sed 's|<type>G<|<type>C<|; s|<used>12 MiB|<used>900 MiB|'";
    for (edit, shown) in [("cat", "app_clocks\n8001,2100\n"), (busy, "No board is free")] {
        let host = with_recordings();
        host.root(&format!("{edit} < {RECORDING} > /tmp/smi.xml"));
        assert_has(host.root("bash /run/world/scripts/demo.sh play /tmp/smi.xml"), shown);
    }
}
