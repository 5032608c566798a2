//! The library is never what breaks a program.

use crate::harness::{Host, Screen, assert_has, source};

const LIBRARY: &str = "/usr/lib/gpulock/libgpulock_cuda.so";

#[test]
fn it_loads_only_libc_and_exports_one_function() {
    let host = Host::without_daemon(&[""], "");
    let needed =
        host.root(&format!("objdump -p {LIBRARY} | awk '/NEEDED/ && !/ld-linux/ {{ print $2 }}'"));
    assert_eq!(needed, "libc.so.6");
    assert_eq!(host.root(&format!("nm -D --defined-only -j {LIBRARY}")), "InitializeInjection");
}

#[test]
fn a_daemon_that_is_hung_gone_older_or_newer_keeps_no_program_waiting() {
    let (host, _alice) = Host::with_alice_training(3, "");
    let mut bob = host.login("bob");
    bob.ok("export CUDA_VISIBLE_DEVICES=0");
    host.signal_daemon("STOP");
    assert_has(bob.ok("timeout 8 train"), "did not answer in time.\non 1");
    host.signal_daemon("KILL");
    assert_eq!(bob.lands("timeout 8 train"), ["1"]);
    for answer in [
        r#"{"version":1,"body":{"refused":{"fault":"invalid","message":"unknown variant"}}}"#,
        r#"{"version":2,"body":0}"#,
        r#"{"version":1,"body":{"done":{"teleported":1}}}"#,
    ] {
        let serve = format!(
            "import socket; it = socket.socket(socket.AF_UNIX); it.bind('/run/gpulock/socket'); it.listen(); print('up', flush=True); peer = it.accept()[0]; peer.recv(999); peer.send(b'{answer}\\n')"
        );
        host.write("/tmp/serve.py", &serve);
        let mut root = host.terminal("root");
        root.begin("rm /run/gpulock/socket; umask 0; python3 /tmp/serve.py");
        root.line_with("up");
        assert_eq!(bob.lands("train"), ["1"], "{answer}");
    }
    host.root(&format!("rm -r /run/gpulock {LIBRARY}"));
    assert_eq!(bob.ok("train"), "on 0");
}

#[test]
fn threads_forks_closed_streams_a_sandbox_and_any_bytes_do_no_harm() {
    let (host, _alice) = Host::with_alice_training(2, "");
    host.install("fixtures/hostile.c", "/tmp/hostile.c");
    host.root("cc -Wall -Werror -pthread -o /usr/bin/hostile /tmp/hostile.c");
    let mut bob = host.login("bob");
    for how in ["threads", "closed", "broken-pipe", "full-pipe", "seccomp"] {
        assert_eq!(
            bob.lands(&format!("CUDA_VISIBLE_DEVICES=0 timeout 20 hostile {how}")),
            ["1"],
            "{how}"
        );
    }
    for (value, expected) in [
        (r"$'0,\xff\e[2J'", "1"),
        (r"$'\xff'", "none"),
        ("$(printf '0,%.0s' {1..60000})", "1"),
        ("GPU-$(printf 'a%.0s' {1..100000})", "none"),
        ("' 0 '", "1"),
    ] {
        assert_eq!(
            bob.lands(&format!("CUDA_VISIBLE_DEVICES={value} train")),
            [expected],
            "{value}"
        );
    }
}

#[test]
fn ncu_starts_without_it_and_anothers_library_is_never_replaced() {
    let host = Host::with_boards(1);
    host.write("/usr/bin/ncu", "#!/bin/sh\necho \"${CUDA_INJECTION64_PATH-unset}\"\n");
    host.root("chmod 755 /usr/bin/ncu");
    for shell in ["bash", "zsh", "fish"] {
        let mut screen = Screen::open(&host, "alice", shell);
        let init = format!("gpulock shell-init {shell}");
        screen.enter(&if shell == "fish" {
            format!("{init} | source")
        } else {
            format!("eval \"$({init})\"")
        });
        assert_eq!(
            [screen.output_of("ncu"), screen.output_of("command ncu")],
            ["unset", LIBRARY],
            "{shell}"
        );
    }
    let mut alice = host.login("alice");
    assert_eq!(
        alice.ok("gpulock run -- ncu -o x; gpulock run -- sh -c 'cd && ncu'"),
        "unset\nunset"
    );
    let job = alice.submit("-- /usr/bin/ncu");
    assert_eq!(alice.ok(&format!("gpulock wait {job}; gpulock logs {job}")), "unset");
    let others = "export CUDA_INJECTION64_PATH=/opt/tracer.so; eval \"$(gpulock env)\"";
    assert_eq!(alice.ok(&format!("{others}; gpulock run -- ncu")), "/opt/tracer.so");
    assert_eq!(alice.ok("gpulock run -- printenv CUDA_INJECTION64_PATH"), "/opt/tracer.so");
}

#[test]
fn doctor_finds_out_whether_cuda_obeys_without_taking_a_board() {
    for boards in [1, 2] {
        let host = Host::with_boards(boards);
        let mut bob = host.terminal("bob");
        assert_has(bob.run("gpulock doctor").1, "ok    steering: CUDA obeys");
        let deaf = bob.run("GPUSIM_CUDA_IGNORES=injection gpulock doctor").1;
        assert_has(deaf, "FAULT steering: CUDA does not obey");
        assert_eq!(host.events("hold_began").len(), 0);
    }
}

/// Without a device the real library fails after it has called ours, and before it reads the variable.
#[test]
#[ignore = "needs NVIDIA's libcuda: run `make test-libcuda`"]
fn the_real_libcuda_calls_it() {
    let (host, _alice) = Host::with_alice_training(2, "");
    let real = source("../target/libcuda/cuda-compat/libcuda.so.1").canonicalize().unwrap();
    host.root("mkdir /tmp/real");
    host.install(real.to_str().unwrap(), "/tmp/real/libcuda.so.1");
    let program = "import ctypes; cuda = ctypes.CDLL('/tmp/real/libcuda.so.1'); getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
cuda.cuInit(0); print(getenv(b'CUDA_VISIBLE_DEVICES').decode())";
    let mut bob = host.login("bob");
    bob.ok("export CUDA_VISIBLE_DEVICES=0");
    assert_has(bob.python(program), "has GPU 1 in place of GPU 0: 0 is alice's.\n1");
}
