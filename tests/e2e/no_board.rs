//! What a command that sshd starts is told when its login gets no board.

use crate::harness::{Host, Shell, until};

const TOLD: &str = "gpulock: no GPU is free (0 alice), so this login has none. \
    'gpulock run' and 'gpulock submit' wait for one.";

/// Returns a host whose one board is taken, and the login that has it.
fn full() -> (Host, Shell) {
    let host = Host::with_boards(1);
    let alice = host.login("alice");
    (host, alice)
}

/// Runs a command of bob's over ssh, and returns its standard output and its standard error.
fn as_bob(host: &Host, command: &str) -> [String; 2] {
    [host.root(&format!("ssh bob@gpuhost '{command}' 2>/tmp/said")), host.root("cat /tmp/said")]
}

#[test]
fn a_prompt_and_a_program_are_told_and_other_commands_are_not() {
    let (host, _alice) = full();
    host.install_train();
    assert_eq!(host.root("ssh -tt bob@gpuhost <<< exit").matches(TOLD).count(), 1);
    assert_eq!(as_bob(&host, "echo out"), ["out", ""]);
    let told = "gpulock: train has no GPU, since its login has none (0 alice). \
        'gpulock run -- COMMAND' waits for one.";
    assert_eq!(as_bob(&host, "train"), ["on none", told]);
}

#[test]
fn scp_sftp_rsync_and_git_work_in_silence() {
    let (host, _alice) = full();
    host.root("head -c 300000 /dev/urandom > data");
    assert_eq!(as_bob(&host, "git init -q --bare -b main repo"), ["", ""]);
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
fn a_quiet_module_says_nothing() {
    let (host, _alice) = full();
    host.module_options("quiet timeout=20s");
    assert!(!host.root("ssh -tt bob@gpuhost <<< exit").contains(TOLD));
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
