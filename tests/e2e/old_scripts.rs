//! The calls of the scripts that gpulock replaces.

use crate::harness::{Host, assert_has, running, source, until};

#[test]
fn gpu_lock_locks_frees_and_lists() {
    let host = Host::with_boards(4);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let job = alice.nohup("sleep 600");
    assert_eq!(
        alice.ok(&format!("gpu_lock --id; gpu_lock.py --id-to-hog; echo $(gpu_lock --id {job})")),
        "0\n1\n2"
    );
    assert_eq!(
        bob.ok("gpu_lock --id-to-hog; gpu_lock --id 2>&-; gpu_lock --id-to-hog 2>&-"),
        "3\n-1\n-1"
    );
    let listing = bob.ok("gpu_lock");
    assert!(
        listing.starts_with("Usage")
            && listing.ends_with("Board 0: alice\nBoard 1: alice\nBoard 2: alice\nBoard 3: bob")
    );

    assert_eq!(bob.ok("gpu_lock --free 1"), "Failed to free lock id=1 owned by alice");
    assert_eq!(
        host.terminal("alice").ok("gpu_lock --free 1; gpu_lock --free 1"),
        "Lock freed\nLock id=1 was not set"
    );
    for bad in ["--id 999999", "--id abc", "--id 1", "--free", "--what"] {
        let (status, output) = bob.run(&format!("gpu_lock {bad}"));
        assert!(status == 1 && output.contains("Usage"), "{bad}: {output}");
    }
    host.kill(&job);
    host.until("free", "1,2");
    alice.exit();
    host.until("free", "0,1,2");
    assert_eq!(bob.ok("GPULOCK_SOCKET=/tmp/none gpu_lock --id 2>&-"), "-1");
}

#[test]
fn gpu_lock_takes_the_board_that_is_named_or_none() {
    let host = Host::start(&[""; 4], "boards.exclude = [3]");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    assert_eq!(alice.ok("gpu_lock --id-to-hog 2; gpu_lock --ids 1"), "2\n1");
    assert_eq!([host.holds(1), host.holds(2)], [["process"], ["hog"]]);
    for shell in [&mut alice, &mut bob] {
        for flag in ["--ids", "--id-to-hog"] {
            let each = format!("for n in 1 2 3 9 -1; do gpu_lock {flag} $n 2>&- || break; done");
            assert_eq!(shell.ok(&each), ["-1"; 5].join("\n"), "{flag}");
        }
    }
    assert_eq!(
        bob.ok("gpu_lock --noverbose"),
        "Board 0: \nBoard 1: alice\nBoard 2: alice\nBoard 3:"
    );
    alice.exit();
    host.until("free", "0,1");
    assert_eq!(bob.ok("GPULOCK_SOCKET=/tmp/none gpu_lock --ids 0 2>&-"), "-1");
}

#[test]
fn a_bad_call_of_gpu_lock_leaves_the_callers_variable_empty() {
    let host = Host::with_boards(1);
    let mut alice = host.terminal("alice");
    for bad in ["--what", "--ids", "--ids x", "--id-to-hog x", "--id 999999", "--free x"] {
        let output = alice.ok(&format!("id=$(gpu_lock {bad}); echo \"$? [$id]\""));
        assert!(output.contains("Usage") && output.ends_with("\n1 []"), "{bad}: {output}");
    }
    assert_eq!(host.read("free"), "0");
}

/// Calls `gpu_lock.py` through an interpreter, or directly if that is empty. The host has two boards.
fn script_locks_for_its_caller(host: &Host, python: &str) {
    let mut alice = host.terminal("alice");
    let script = format!("PATH=/nowhere {python} /usr/bin/gpu_lock.py");
    assert_eq!(alice.ok(&format!("{script} --ids 1; {script} --id")), "1\n0", "{python}");
    assert_eq!(host.json("0/status.json")["holds"][0]["pid"].to_string(), alice.ok("echo $$"));
    assert_eq!(alice.run(&format!("{script} --what")).0, 1);
    alice.exit();
    host.until("free", "0,1");
}

#[test]
fn gpu_lock_py_is_a_command_a_python_script_and_the_module() {
    let host = Host::with_boards(2);
    script_locks_for_its_caller(&host, "");
    script_locks_for_its_caller(&host, "/usr/bin/python3");
    host.write(
        "/usr/bin/job.py",
        "import gpu_lock\nprint(gpu_lock.__file__, gpu_lock.board_ids())",
    );
    assert_eq!(host.terminal("bob").ok("python3 /usr/bin/job.py"), "/usr/bin/gpu_lock.py [0, 1]");
    host.root("rm /usr/bin/python*");
    script_locks_for_its_caller(&host, "");
}

#[test]
#[ignore = "needs Python 2.7: run 'make test-python2'"]
fn gpu_lock_py_runs_in_python_2() {
    let host = Host::with_boards(2);
    host.install_tree("python2", "/tmp/python2");
    script_locks_for_its_caller(&host, "PYTHONHOME=/tmp/python2 /tmp/python2/bin/python2.7");
}

#[test]
fn in_a_login_gpu_lock_warns_of_the_variable_and_leaves_the_logins_hold() {
    let host = Host::with_boards(2);
    let mut alice = host.login("alice");
    assert_eq!(alice.ok("gpu_lock --id"), "0");
    assert_eq!(alice.ok("gpu_lock --id 2> ~/warning"), "1");
    assert_has(
        alice.ok("cat ~/warning"),
        "'unset CUDA_VISIBLE_DEVICES; export CUDA_DEVICE_ORDER=PCI_BUS_ID'",
    );
    assert_eq!(
        alice.ok("gpu_lock --free 0; gpu_lock --free 0"),
        "Lock freed\nLock id=0 was not set"
    );
    assert_eq!(host.holds(0), ["login"]);
}

#[test]
fn gpu_usage_says_who_really_has_processes() {
    let host = Host::with_boards(2);
    let pids = ["bob", "alice", "bob"]
        .map(|user| format!("{{ pid = {} }}", host.terminal(user).nohup("sleep 600")));
    host.terminal("carol").ok("gpulock lock 1 --hog");
    host.set_boards(&[&format!("process = [{}]", pids.join(",")), ""]);
    assert_eq!(host.terminal("ada").ok("gpu_usage; echo ."), "Board 0: bob, alice\nBoard 1: \n.");
}

#[test]
fn cuthon_runs_python_on_boards_that_it_locks() {
    let host = Host::with_boards(3);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock 0");
    let show = "-c 'import os, sys; print(os.environ[\"CUDA_VISIBLE_DEVICES\"], sys.argv[1:], open(\"/run/gpus/1/owner\").read().strip())'";
    assert_eq!(alice.ok(&format!("cuthon {show} 'a b' -n 2")), "1 ['a b', '-n', '2'] alice");
    assert_eq!(alice.ok(&format!("cuthon --num_gpus 2 -- {show} -- x")), "1,2 ['--', 'x'] alice");
    assert_eq!(
        [
            alice.run("cuthon -c 'exit(3)'").0,
            alice.run("cuthon -n 3 -- -V").0,
            alice.run("cuthon -x -- -V").0
        ],
        [3, 75, 2]
    );

    let job = alice.nohup("gpulock run -n 2 -- sleep 600");
    host.until("2/owner", "alice");
    host.set_boards(&["", &running(&job), ""]);
    assert_eq!(alice.run("cuthon -- -V").0, 75);
    assert_eq!(
        alice.ok(&format!("cuthon -l -- {show}; cuthon --least_used -n 2 -- {show}")),
        "2 [] alice\n1,2 [] alice"
    );
}

#[test]
fn cuthon_takes_its_flags_as_argparse_does_and_can_hide_every_board() {
    let host = Host::with_boards(3);
    let show = "-- -c 'import os; print([os.environ[\"CUDA_VISIBLE_DEVICES\"]])'";
    let mut alice = host.terminal("alice");
    for flags in [
        "-n2",
        "-n=2",
        "-ln2",
        "-ln 2",
        "--num_gpus=2",
        "--num 2 --least",
        "--n=2 --l",
        "-n 3 -l -ll --num_gpus 2",
        "-n ' 2'",
        "--gpus 2",
    ] {
        let output = alice.ok(&format!("cuthon {flags} {show}"));
        assert_eq!(output.split(',').count(), 2, "{flags}: {output}");
        host.until("free", "0,1,2");
    }
    for bad in ["-n -1", "-n two", "-n", "--least_used=1"] {
        assert_eq!(alice.run(&format!("cuthon {bad} {show}")).0, 2, "{bad}");
    }
    let mut bob = host.login("bob");
    assert_eq!(bob.ok(&format!("GPULOCK_SOCKET=/tmp/none cuthon -n 0 {show}")), "['']");
}

fn python_module(host: &Host, python: &str) {
    host.install("fixtures/old_calls.py", "/tmp/old_calls.py");
    host.terminal("bob").ok("gpulock lock 2 --hog");
    let output = host.terminal("alice").ok(&format!("{python} /tmp/old_calls.py"));
    assert!(
        output.ends_with("all as it was") && !output.contains("CUDA_VISIBLE_DEVICES"),
        "{output}"
    );
    host.until("free", "0,1");
}

#[test]
fn the_python_module_installs_with_pip_into_a_virtual_environment_and_answers_each_call() {
    let host = Host::with_boards(3);
    // The world has no network, so it is lent the setuptools that pip would fetch.
    let mut pythons = std::fs::read_dir(source("../target/python/lib")).unwrap();
    let site = pythons.next().unwrap().unwrap().path().join("site-packages");
    host.root("mkdir /tmp/tools");
    for entry in std::fs::read_dir(site).unwrap().map(|entry| entry.unwrap()) {
        if ["setuptools", "_distutils_hack"]
            .iter()
            .any(|name| entry.file_name().to_string_lossy().starts_with(name))
        {
            host.install_tree(entry.path().to_str().unwrap(), "/tmp/tools");
        }
    }
    host.install_tree("../etc/python", "/tmp/source");
    host.root("python3 -m venv /tmp/venv && PYTHONPATH=/tmp/tools /tmp/venv/bin/pip -q install --no-index --no-build-isolation --use-pep517 /tmp/source");
    python_module(&host, "/tmp/venv/bin/python");
}

#[test]
#[ignore = "needs Python 2.7: run 'make test-python2'"]
fn the_python_module_answers_each_call_in_python_2() {
    let host = Host::with_boards(3);
    host.install_modules();
    host.install_tree("python2", "/tmp/python2");
    python_module(
        &host,
        "PYTHONHOME=/tmp/python2 PYTHONPATH=/usr/lib/python3/dist-packages /tmp/python2/bin/python2.7",
    );
}

#[test]
fn an_interrupted_wait_in_python_leaves_nothing() {
    let host = Host::with_boards(1);
    host.install_modules();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock");
    host.write(
        "/tmp/notebook.py",
        "import gpu_lock, signal, time\nsignal.signal(signal.SIGUSR1, signal.default_int_handler)\n\
        try:\n    with gpu_lock.boards(): pass\nexcept KeyboardInterrupt:\n    time.sleep(600)",
    );
    let kernel = alice.nohup("python3 /tmp/notebook.py");
    until(|| host.queue().len(), |waiting| *waiting == 1);
    alice.ok(&format!("kill -USR1 {kernel}"));
    until(|| host.queue(), Vec::is_empty);
    assert_eq!(alice.ok(&format!("kill -0 {kernel}; gpulock queue")), "Nobody is waiting.");
}

#[test]
fn the_lua_module_answers_each_call_in_each_interpreter() {
    let host = Host::with_boards(2);
    host.install_modules();
    host.write(
        "/tmp/calls.lua",
        "local gpu = require 'obtain_gpu_lock_id'
         assert(gpu == obtain_gpu_lock_id)
         local own, hogged = gpu.get_id(), gpu.get_hog_id()
         print(own, hogged, gpu.get_id(), gpu.get_hog_id(), gpu.release_id(-1), gpu.release_id(hogged))
         io.write(io.open('/run/gpus/0/owner'):read('*a'))",
    );
    let mut alice = host.terminal("alice");
    for lua in ["lua5.1", "lua5.2", "lua5.3", "lua5.4", "luajit"] {
        assert_eq!(
            alice.ok(&format!("{lua} /tmp/calls.lua 2>/dev/null")),
            "0\t1\t-1\t-1\tfalse\ttrue\nalice",
            "{lua}"
        );
        host.until("free", "0,1");
    }
    assert_has(
        alice.ok("CUDA_VISIBLE_DEVICES=1 luajit /tmp/calls.lua"),
        "unset CUDA_VISIBLE_DEVICES",
    );
}

#[test]
fn an_old_copys_lock_makes_its_board_busy_and_is_never_followed() {
    let host = Host::with_boards(2);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    // Following it would find root's file, or hang on the daemon's own mount.
    bob.ok("ln -s /run/gpus/status /dev/shm/gpu_lock_0");
    assert_eq!(alice.put("1", "0/lock"), "EBUSY");
    assert_has(alice.last_error(), "in use by bob");
    assert_eq!([host.read("0/state"), host.login("alice").devices()], ["busy", "1"]);
    assert_has(alice.ok("gpu_lock"), "Board 0: bob");
    host.enqueue(&mut alice, "gpulock run --gpu 0 -- sleep 600");
    assert_eq!(alice.ok("gpu_lock --free 0"), "Failed to free lock id=0 owned by bob");
    assert_eq!(bob.ok("gpu_lock --free 0"), "Lock freed");
    host.until("0/owner", "alice");
    assert_eq!(host.root("ls /dev/shm"), "");
}

#[test]
fn published_locks_keep_old_copies_off_and_go_with_their_holds() {
    let host = Host::start(&["", "", ""], "legacy.publish_locks = true");
    let alice = host.login("alice");
    let mut bob = host.terminal("bob");
    assert_eq!(bob.ok("stat -c %U /dev/shm/gpu_lock_0; for n in 0 1; do ln -sT /dev/null /dev/shm/gpu_lock_$n 2>&- && echo $n; done"), "alice\n1");
    assert_eq!(host.terminal("carol").ok("gpulock lock --hog"), "2");
    host.signal_daemon("KILL");
    host.start_daemon();
    alice.exit();
    host.until("free", "0");
    assert_eq!(host.root("ls /dev/shm"), "gpu_lock_1\ngpu_lock_2");
    host.reconfigure("");
    until(|| host.root("ls /dev/shm"), |locks| locks == "gpu_lock_1");
}

#[test]
fn an_old_lock_goes_by_force_or_once_its_owner_has_long_run_no_program() {
    let host = Host::with_boards(3);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let lock = |n| {
        format!("ln -s /dev/null /dev/shm/gpu_lock_{n}; touch -h -d -2hours /dev/shm/gpu_lock_{n}")
    };
    alice.nohup("sleep 600");
    alice.ok(&lock(0));
    bob.ok(&format!("ln -s /dev/null /dev/shm/gpu_lock_2; {}", lock(1)));
    until(|| host.events("stale_lock").len(), |count| *count == 1);
    host.until("free", "1");
    assert_eq!(host.terminal("ada").ok("gpulock unlock --force 0"), "0");
    host.until("free", "0,1");
    assert_eq!(host.root("ls /dev/shm"), "gpu_lock_2");
}
