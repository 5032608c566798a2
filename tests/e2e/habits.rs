//! What people type out of habit, and what they are told.

use crate::harness::{Host, Shell, assert_has, until};

const SHOW: &str = "printenv CUDA_VISIBLE_DEVICES";
const FREED: &str = "the boards are freed when the command returns";

#[track_caller]
fn refused(shell: &mut Shell, command: &str, code: i32, hint: &str) -> String {
    let (status, message) = shell.run(command);
    assert_has(&message, hint);
    assert_eq!(status, code, "{command}: {message}");
    message
}

/// Runs a job, and returns how many warnings of a hand-off it has put on standard error.
#[track_caller]
fn warnings(shell: &mut Shell, job: &str) -> usize {
    shell.ok(&format!("gpulock run -- {job} 2>&1 >/dev/null")).matches(FREED).count()
}

#[test]
fn gpus_is_a_count() {
    let host = Host::with_boards(3);
    let mut alice = host.terminal("alice");
    assert_eq!(alice.ok(&format!("gpulock run --gpus 2 -- {SHOW}")), "0,1");
    host.until("free", "0,1,2");
    assert_eq!(alice.ok("gpulock lock --gpus=2"), "0,1");
    assert_has(alice.ok("gpulock fleet run --gpus 2 --help"), "--gpus");
    for (value, hint) in [("0,2", "'--gpu 0,2'"), ("0", "'--gpu 0'"), ("all", "'--gpu LIST'")] {
        refused(&mut alice, &format!("gpulock run --gpus {value} -- true"), 2, hint);
    }
}

#[test]
fn the_commands_and_flags_of_other_tools_lead_to_ours() {
    let host = Host::without_daemon(&[""], "");
    let mut alice = host.terminal("alice");
    for (typed, tip) in [
        ("run -g 0 python x.py", "'--gpu LIST'"),
        ("lock -g2", "'-n N'"),
        ("run --memory 20G -- true", "'--mem SIZE' is the host's memory"),
        ("lock --mem=20G", "'--min-memory SIZE'"),
        ("fleet --hosts a run --vram 20G -- true", "'--min-memory SIZE'"),
        ("run --num_gpus 2 -- true", "'-n N'"),
        ("lock --time 2h", "'--for TIME'"),
        ("unlock -g 0", "'gpulock unlock 0,2'"),
        ("set --gpu 0 blocked=1", "'gpulock set 0,2 KEY=VALUE'"),
        ("--gpus 2 python x.py", "'gpulock run -n 2 -- COMMAND'"),
        ("release 0", "'gpulock unlock [LIST]'"),
        ("free 0", "'gpulock unlock [LIST]'"),
        ("free", "'gpulock status'"),
        ("ls", "'gpulock status'"),
        ("ps", "'gpulock top'"),
        ("kill 123", "'gpulock cancel ID'"),
        ("squeue", "'gpulock jobs'"),
        ("reserve", "'gpulock lock'"),
        ("sbatch job.sh", "'gpulock submit -- COMMAND'"),
        ("submit --depends-on 1 -- true", "'gpulock submit --after ID'"),
        ("release 1", "'gpulock update ID --release'"),
        ("resume 1", "'gpulock update ID --release'"),
        ("pause 1", "'gpulock update ID --hold'"),
        ("stash 1", "'gpulock update ID --hold'"),
        ("top 1", "'gpulock update ID --first'"),
        ("-u 1", "'gpulock update ID --first'"),
        ("status 1", "'gpulock jobs ID'"),
        ("follow 1", "'gpulock logs -f ID'"),
        ("remove 1", "'gpulock cancel ID'"),
        ("restart 1", "'gpulock retry ID'"),
        ("transfer 1 bob", "cannot be handed to someone"),
        ("submit --delay 2h -- true", "'--begin TIME'"),
        ("run --at 22:00 -- true", "'gpulock submit' has"),
    ] {
        let message = refused(&mut alice, &format!("gpulock {typed}"), 2, tip);
        for wrong in ["similar", "as a value", "--model <", "--timeout <"] {
            assert!(!message.contains(wrong), "{typed}: {message}");
        }
    }
    assert!(!alice.fails("gpulock trail").contains("trial"));
    refused(&mut alice, "gpulock stauts", 2, "'status'");
    refused(&mut alice, "gpulock run --modle a100 -- true", 2, "'--model'");
}

#[test]
fn a_command_that_needs_a_shell_gets_a_hint_that_works() {
    let host = Host::with_boards(1);
    let mut alice = host.terminal("alice");
    alice.ok("cd; train() { printenv CUDA_VISIBLE_DEVICES; }; cp /bin/true job");
    for (typed, hint) in [
        ("'python x.py'", "Leave them out: '-- python x.py'"),
        ("'./job --fast'", "Leave them out: '-- ./job --fast'"),
        ("'cd /tmp && pwd'", "write: -- bash -c 'cd /tmp && pwd'"),
        ("FOO=1 printenv FOO", "'-- env FOO=VALUE COMMAND'"),
        ("DATA=/tmp/x printenv DATA", "'-- env DATA=VALUE COMMAND'"),
        ("'FOO=1 printenv FOO'", "write: -- bash -c 'FOO=1 printenv FOO'"),
        ("train", "'export -f train'"),
        ("source env.sh", "is built into the shell"),
        ("job", "'./job'"),
    ] {
        let message = refused(&mut alice, &format!("gpulock run {typed}"), 127, hint);
        assert_has(message, ": command not found\n");
    }
    refused(&mut alice, "gpulock login FOO=1 true", 127, "'-- env FOO=VALUE COMMAND'");
    refused(&mut alice, "export -f train; gpulock run train", 127, "'train' is a shell function");
    assert_eq!(
        alice.ok("gpulock run -- bash -c train; gpulock run env FOO=1 printenv FOO"),
        "0\n1"
    );
    assert_eq!(alice.fails("gpulock run ./none"), "gpulock: ./none: command not found");
}

#[test]
fn run_warns_when_its_work_goes_to_a_running_tmux_server() {
    let host = Host::with_boards(8);
    let mut alice = host.terminal("alice");
    host.terminal("bob").ok("tmux new -d sleep 600");
    for server in ["", "-L lab", "-S /tmp/socket"] {
        let job = format!("tmux {server} new -d sleep 600");
        assert_eq!([warnings(&mut alice, &job), warnings(&mut alice, &job)], [0, 1], "{job}");
    }
    for (job, expected) in [
        ("sh -c 'cd /tmp && tmux new-session -d \"sleep 600; true\"'", 1),
        ("bash -ec 'true;/usr/bin/tmux -uLlab neww -d sleep 600 2>&1'", 1),
        ("env A=1 nice -n 5 tmux send-keys x", 1),
        ("tmux set -g status off \\; new -d sleep 600", 1),
        ("env TMUX=/tmp/socket,1,0 TMUX_TMPDIR=/home/alice tmux neww -d sleep 600", 1),
        ("env TMUX_TMPDIR=/home/alice tmux new -d sleep 600", 0),
        ("tmux ls", 0),
        ("tmux display -p x", 0),
        ("tmux -V", 0),
        ("echo tmux new -d", 0),
        ("sh -c 'echo \"a; tmux new -d\"'", 0),
    ] {
        assert_eq!(warnings(&mut alice, job), expected, "{job}");
    }
    assert_has(
        alice.ok("gpulock run -q -- tmux new -d true"),
        "tmux new -d 'gpulock run -- COMMAND'",
    );

    host.kill(&alice.ok("tmux -L lab display -p '#{pid}'"));
    alice.ok("test -S /tmp/tmux-1000/lab");
    assert_eq!(warnings(&mut alice, "tmux -L lab new -d sleep 600"), 0);
}

#[test]
fn run_warns_before_its_wait_or_else_of_a_server_that_started_meanwhile() {
    let host = Host::with_boards(1);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock 0");
    alice.begin("gpulock run -q -- tmux new -d sleep 600");
    until(|| host.queue().len(), |waiting| *waiting == 1);
    let mut other = host.terminal("alice");
    other.ok("tmux new -d sleep 600");
    refused(&mut other, "gpulock run --no-wait -- tmux new -d true", 75, FREED);
    bob.ok("gpulock unlock");
    assert_has(alice.finish().1, FREED);
}

#[test]
fn run_warns_when_its_work_goes_to_a_running_screen_session() {
    let host = Host::with_boards(2);
    let mut alice = host.terminal("alice");
    // The world has no screen. A session is a process of that name, and a socket named for its pid.
    host.root("cp /bin/true /usr/local/bin/screen; cp /bin/sleep /tmp/screen");
    host.root("install -d -o alice /run/screen/S-alice");
    alice.ok("PATH=/usr/local/bin:$PATH");
    assert_eq!(warnings(&mut alice, "screen -X stuff x"), 0);
    let session = alice.nohup("/tmp/screen 600");
    alice.ok(&format!("touch /run/screen/S-alice/{session}.train"));
    for (job, expected) in [
        ("screen -X stuff x", 1),
        ("screen -S train -p 0 -X screen python x.py", 1),
        ("screen -r train -X stuff x", 1),
        ("sh -c 'screen -XS tr exec python x.py'", 1),
        (&format!("env STY={session}.train screen python x.py"), 1),
        (&format!("env STY={session}.train screen -dm python x.py"), 0),
        ("screen -S other -X stuff x", 0),
        ("screen -S train -X quit", 0),
        ("screen -dmS new python x.py -X", 0),
        ("screen -ls", 0),
    ] {
        assert_eq!(warnings(&mut alice, job), expected, "{job}");
    }
    host.kill(&session);
    assert_eq!(warnings(&mut alice, "screen -X stuff x"), 0);
}

#[test]
fn a_name_that_needs_quotes_in_the_configuration_is_shown_with_them() {
    let host = Host::without_daemon(&[""], "");
    let mut root = host.terminal("root");
    for (typed, corrected, rest) in [
        ("[limits.user.ann@lab.org]", "[limits.user.\"ann@lab.org\"]", "\nmax_hold = '1d'"),
        ("[limits.user.ann.lee] # Ann", "[limits.user.\"ann.lee\"]", "\nmax_hold = '1d'"),
        ("[ limits.group.domain users ]", "[limits.group.\"domain users\"]", ""),
        ("[limits.user.LAB\\ann]", "[limits.user.'LAB\\ann']", ""),
        ("limits.user.ann@lab.max_hold", "limits.user.\"ann@lab\".max_hold", " = '1d'"),
    ] {
        host.write("/etc/gpulock/config.toml", &format!("{typed}{rest}"));
        let hint = format!("put the name in quotes: {corrected}");
        refused(&mut root, "gpufs --check-config", 78, &hint);
        host.write("/etc/gpulock/config.toml", &format!("{corrected}{rest}"));
        root.ok("gpufs --check-config");
    }
    host.write("/etc/gpulock/config.toml", "limits.user.ann.max_hold = 0");
    assert!(!root.fails("gpufs --check-config").contains("quotes"));
}
