//! What a command that sshd starts is told when its login gets no board.

use crate::harness::{Host, Shell, assert_has, until};

const TOLD: &str = "gpulock: no GPU is free (0 alice), so programs will use the CPU. \
    `gpulock run -- COMMAND` waits for one.";

/// Returns a host whose one board is taken, and the login that has it.
fn full() -> (Host, Shell) {
    let host = Host::with_boards(1);
    host.write("/etc/bash.bashrc", "[ -z \"$PS1\" ] && return\necho interactive\n");
    let alice = host.login("alice");
    (host, alice)
}

/// Runs a command of bob's over ssh, and returns its standard output and its standard error.
fn as_bob(host: &Host, command: &str) -> [String; 2] {
    [host.root(&format!("ssh bob@gpuhost '{command}' 2>/tmp/said")), host.root("cat /tmp/said")]
}

#[test]
fn a_command_is_told_once_on_standard_error_and_inherits_nothing() {
    let (host, _alice) = full();
    assert_eq!(as_bob(&host, "echo out"), ["out", TOLD]);
    assert_eq!(as_bob(&host, "[ a = b ] || bash -c \"[ a ] && type -t [\""), ["builtin", TOLD]);
    assert_eq!(as_bob(&host, "env | grep -c -e BASH_ -e GPULOCK_MESSAGE; true"), ["0", TOLD]);
    assert_eq!(host.root("ssh -tt bob@gpuhost true"), TOLD);
    for terminal in ["-tt", "-T"] {
        let screen = host.root(&format!("ssh {terminal} bob@gpuhost <<< 'env; exit'"));
        assert_eq!(screen.matches("no GPU is free").count(), 1, "{screen}");
    }
}

#[test]
fn the_users_bashrc_bash_env_and_sshrc_work_as_ever() {
    let (host, _alice) = full();
    host.write("/home/bob/.bashrc", "[ -d ~ ] && export FROM_BASHRC=yes\n");
    host.write("/home/bob/own", "echo own\n");
    host.root("mkdir /home/bob/.ssh; echo 'touch ran' > /home/bob/.ssh/rc");
    host.root("echo BASH_ENV=/home/bob/own > /tmp/environment");
    host.root("sed -i '1i session optional pam_env.so envfile=/tmp/environment' /etc/pam.d/sshd");
    assert_eq!(as_bob(&host, "bash -c \"echo $FROM_BASHRC\"; ls ran"), ["own\nyes\nran", TOLD]);
    assert_eq!(host.root("scp -O /etc/passwd bob@gpuhost:a"), "");
}

#[test]
fn scp_sftp_rsync_and_git_work_in_silence() {
    let (host, _alice) = full();
    host.root("head -c 300000 /dev/urandom > data");
    assert_eq!(as_bob(&host, "git init -q --bare -b main repo"), ["", TOLD]);
    for transfer in [
        "scp data bob@gpuhost:a && scp bob@gpuhost:a back",
        "scp -Opr data bob@gpuhost:b && scp -O bob@gpuhost:b back",
        "sftp -q -b <(printf '@%s\\n' 'put data c' 'get c back') bob@gpuhost",
        "rsync data bob@gpuhost:d && rsync --rsync-path='nice /usr/bin/rsync' bob@gpuhost:d back",
        "git init -q -b main && git add data && git -c user.name=a -c user.email=a@b commit -qm a &&
         git push -q bob@gpuhost:repo main && git clone -q bob@gpuhost:repo clone && cp clone/data back",
        "git archive --remote bob@gpuhost:repo main | tar -xO > back",
    ] {
        assert_eq!(host.root(&format!("{transfer} && cmp data back && rm back")), "", "{transfer}");
    }
}

#[test]
fn nothing_is_said_with_a_board_to_another_shell_or_by_a_quiet_module() {
    let (host, alice) = full();
    host.module_options("quiet timeout=20s");
    assert_eq!(as_bob(&host, "echo \"[$CUDA_VISIBLE_DEVICES]\""), ["[]", ""]);
    host.module_options("timeout=20s");
    host.root("sed -i '/^carol/s|/bin/bash|/bin/sh|' /etc/passwd");
    assert_eq!(
        host.root("ssh carol@gpuhost 'env | grep -c -e BASH_ -e GPULOCK_MESSAGE; true'"),
        "0"
    );
    alice.exit();
    host.until("free", "0");
    assert_eq!(as_bob(&host, "echo $CUDA_VISIBLE_DEVICES"), ["0", ""]);
}

#[test]
fn a_job_that_gets_its_own_boards_is_not_told_that_it_has_none() {
    let (host, _alice) = full();
    for run in ["gpulock run", "'gpulock' 'run'"] {
        let said = host.root(&format!("ssh bob@gpuhost \"{run} --no-wait -- true\"; echo $?"));
        assert!(said.ends_with("75") && !said.contains(TOLD), "{said}");
    }
}

#[test]
fn a_command_is_told_when_a_failure_hides_the_boards() {
    let (host, _alice) = full();
    host.module_options("on_error=hide timeout=100ms");
    host.signal_daemon("KILL");
    assert_has(&as_bob(&host, "true")[1], "gpulock: the GPUs are hidden from this login");
}

#[test]
fn an_empty_message_is_not_shown_and_the_logout_is_reported() {
    let (host, _alice) = full();
    // This stands in for a daemon whose user has chosen to get no board.
    host.write(
        "/tmp/daemon.py",
        r#"import json, socket
server = socket.socket(socket.AF_UNIX)
server.bind("/tmp/socket")
server.listen()
print("listening", flush=True)
while True:
    with server.accept()[0] as client:
        request = json.loads(client.makefile().readline())
        print(*request["body"], flush=True)
        answer = {"export": {"devices": "", "message": ""}} if "login" in request["body"] else None
        client.sendall(json.dumps({"version": 1, "body": {"done": answer}}).encode() + b"\n")
"#,
    );
    host.root("setsid -f python3 /tmp/daemon.py > /tmp/requests 2>&1");
    host.await_lines("/tmp/requests");
    host.module_options("socket=/tmp/socket timeout=20s");
    assert_eq!(as_bob(&host, "echo \"[${CUDA_VISIBLE_DEVICES-unset}]\""), ["[]", ""]);
    until(|| host.lines_so_far("/tmp/requests"), |all| all.contains("logout"));
    assert_eq!(host.root("ssh -T bob@gpuhost <<< 'echo first' | wc -l"), "1");
}
