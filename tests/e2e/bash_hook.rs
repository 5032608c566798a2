//! How the shell hook gets into bash, beside the user's own traps and prompt.

use crate::harness::{Host, Screen, assert_has, until};
use crate::hook::{childrens_page_faults, hooked, own_pid};

const LOAD: &str = r#"eval "$(gpulock shell-init bash)""#;

/// A bash of alice's that has board 0.
struct Bash<'a> {
    host: &'a Host,
    screen: Screen<'a>,
    pid: String,
}

impl<'a> Bash<'a> {
    fn open(host: &'a Host, bashrc: &str) -> Self {
        host.until("0/state", "free");
        host.write("/home/alice/.bashrc", &format!("set -u; PS1='ready> '\n{bashrc}\n"));
        let mut screen = Screen::open(host, "alice", "bash");
        assert_eq!(screen.devices(), "0", "{bashrc}");
        let pid = own_pid(&mut screen, "bash");
        Bash { host, screen, pid }
    }

    /// Takes the board away, and brings the next prompt.
    fn lose_the_board(&mut self) {
        self.screen.await_key(&self.pid);
        self.host.root("gpulock unlock --force 0");
        self.screen.press("\r");
    }

    #[track_caller]
    fn assert_starts_no_process(&mut self) {
        let before = childrens_page_faults(self.host, &self.pid);
        self.screen.enter("true");
        assert_eq!(childrens_page_faults(self.host, &self.pid), before);
    }
}

#[test]
fn a_debug_trap_takes_the_users_command_for_the_first_after_the_prompt() {
    let host = hooked(1, "");
    // bash-preexec and VS Code's terminal work in this way.
    let trap = r#"trap '[[ -z ${armed-} ]] || first=$BASH_COMMAND; armed=' DEBUG"#;
    for bashrc in [
        format!("{trap}; PROMPT_COMMAND=armed=1\n{LOAD}"),
        format!("{LOAD}\n{trap}; PROMPT_COMMAND=armed=1"),
        format!(
            "{LOAD}\n{trap}; old=$PROMPT_COMMAND; f() {{ eval \"$old\"; armed=1; }}; PROMPT_COMMAND=f"
        ),
    ] {
        let mut bash = Bash::open(&host, &bashrc);
        assert_has(bash.screen.echo("\"$first\""), "echo \"$first\" > ");
        bash.lose_the_board();
        assert_eq!(bash.screen.devices(), "", "{bashrc}");
        assert_has(bash.screen.echo("\"$first\""), "echo \"$first\" > ");
        bash.screen.exit();
    }
}

#[test]
fn the_last_status_the_last_argument_and_the_history_are_kept() {
    let host = hooked(1, "");
    let mut bash = Bash::open(&host, LOAD);
    bash.screen.press("true | false; false kept\r");
    assert_eq!(bash.screen.echo("$? $_"), "1 kept");
    bash.screen.press("false | true\r");
    assert_eq!(bash.screen.echo("${PIPESTATUS[*]}"), "1 0");
    bash.screen.press("echo > /tmp/ran; false kept\r");
    until(|| host.path("/tmp/ran").exists(), |ran| *ran);
    bash.lose_the_board();
    assert_eq!(bash.screen.echo("$? $_ \"[$CUDA_VISIBLE_DEVICES]\""), "1 kept []");
    assert_eq!(bash.screen.output_of("history | grep -c '_gpu[l]ock'"), "0");
}

#[test]
fn the_hook_outlives_an_assignment_to_prompt_command() {
    let host = hooked(2, "");
    for line in [
        "PROMPT_COMMAND='history -a; own=$?'",
        "export PROMPT_COMMAND='history -a; own=$?'",
        "kept=$PROMPT_COMMAND; tool() { eval \"$kept\"; own=$?; }; PROMPT_COMMAND=tool",
    ] {
        let prompt = r"PS1='has [$CUDA_VISIBLE_DEVICES]\n'";
        let mut bash = Bash::open(&host, &format!("{LOAD}\n{line}\n{prompt}"));
        assert_eq!(bash.screen.echo("$own"), "0", "{line}");
        bash.assert_starts_no_process();
        bash.screen.press("gpulock lock 1\r");
        bash.screen.shell.line_with("has [0,1]");
        bash.screen.press("gpulock unlock\r");
        bash.screen.shell.line_with("has [0]");
        bash.lose_the_board();
        assert_eq!(bash.screen.devices(), "", "{line}");
        bash.screen.exit();
    }
}

#[test]
fn loading_the_hook_again_adds_nothing() {
    let host = hooked(1, "");
    let mut bash = Bash::open(&host, &format!("{LOAD}\ntrap : DEBUG"));
    let look = "{ declare -p PROMPT_COMMAND; trap -p; bind -psX; } | cksum";
    let before = bash.screen.output_of(look);
    bash.screen.enter(LOAD);
    assert_eq!(bash.screen.output_of(look), before);
}

#[test]
fn doctor_names_the_line_that_the_hook_does_not_outlive() {
    let host = hooked(1, "");
    host.install("../etc/shell/profile.sh", "/etc/profile.d/gpulock.sh");
    let found = |bashrc: &str| {
        host.write("/home/alice/.bashrc", &format!("# The first line.\n{bashrc}\n"));
        host.terminal("alice").ok("gpulock doctor | grep ' hook: '; true")
    };
    let warning = "warn  hook: /home/alice/.bashrc:2 replaces PROMPT_COMMAND";
    for line in ["unset PROMPT_COMMAND", "PROMPT_COMMAND=('history -a')"] {
        assert_has(found(line), warning);
        assert_eq!(found(&format!("{line}\n{LOAD}")), "", "{line}");
    }
    let assignment = "PROMPT_COMMAND='history -a; history -n'";
    assert_eq!(found(assignment), "");
    host.write("/usr/local/bin/bash", "#!/bin/sh\necho 'GNU bash, version 5.0.17(1)-release'\n");
    host.root("chmod 755 /usr/local/bin/bash");
    let with_old_bash = "PATH=/usr/local/bin:$PATH gpulock doctor; true";
    assert_has(host.terminal("alice").ok(with_old_bash), warning);

    host.write("/etc/profile.d/audit.sh", "readonly PROMPT_COMMAND=audit\n");
    assert_has(found(""), "/etc/profile.d/audit.sh:1 makes PROMPT_COMMAND read-only");
}
