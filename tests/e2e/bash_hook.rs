//! How the shell hook gets into bash, beside the user's own keys, traps and prompt.

use crate::harness::{Host, Screen, assert_has, until};
use crate::hook::{childrens_page_faults, hooked, own_pid};

const LOAD: &str = r#"eval "$(gpulock shell-init bash)""#;
const SHOW: &str = r#"echo "[$CUDA_VISIBLE_DEVICES]""#;

/// A bash of alice's that has board 0.
struct Bash<'a> {
    host: &'a Host,
    screen: Screen<'a>,
    pid: String,
}

impl<'a> Bash<'a> {
    fn open(host: &'a Host, bashrc: &str) -> Self {
        Bash::open_as(host, bashrc, "bash")
    }

    fn open_as(host: &'a Host, bashrc: &str, command: &str) -> Self {
        host.until("0/state", "free");
        host.write("/home/alice/.bashrc", &format!("set -u; PS1='ready> '\n{bashrc}\n"));
        let mut screen = Screen::open(host, "alice", command);
        assert_eq!(screen.devices(), "0", "{bashrc}");
        let pid = own_pid(&mut screen, "bash");
        Bash { host, screen, pid }
    }

    /// Takes the board away while the prompt waits.
    fn lose_the_board(&self) {
        self.screen.await_key(&self.pid);
        self.host.root("gpulock unlock --force 0");
    }

    #[track_caller]
    fn assert_starts_no_process(&mut self) {
        let before = childrens_page_faults(self.host, &self.pid);
        self.screen.enter("true");
        assert_eq!(childrens_page_faults(self.host, &self.pid), before);
    }
}

#[test]
fn the_first_command_is_corrected_however_it_is_entered() {
    let host = hooked(1, "");
    let (subshell, pasted) = (format!("({SHOW})"), format!("\x1b[200~seen=$({SHOW})\necho $seen"));
    for (before, after, line, keys) in [
        ("", "", SHOW, "\n"),
        ("", "", &subshell, "\r"),
        ("", "", &pasted, "\x1b[201~\r"),
        ("set -o vi", "", SHOW, "\r"),
        ("", "set -o vi", SHOW, "\x1b0\r"),
        ("", "set -o vi", SHOW, "\x1b0\n"),
        ("", LOAD, SHOW, "\r"),
        ("", "set -e", SHOW, "\r"),
    ] {
        let mut bash = Bash::open(&host, &format!("{before}\n{LOAD}\n{after}"));
        bash.lose_the_board();
        assert_eq!(bash.screen.output_with(line, keys), "[]", "{before}{after}: {line}{keys:?}");
        bash.screen.exit();
    }
}

#[test]
fn a_bash_that_cannot_redraw_its_line_is_corrected_and_keeps_a_trap_of_its_own() {
    let host = hooked(1, "");
    for command in ["bash --noediting", "env TERM=dumb bash", "env TERM=unheard-of bash"] {
        let mut bash = Bash::open_as(&host, LOAD, command);
        bash.assert_starts_no_process();
        assert_eq!(bash.screen.output_of("bind -X 2>&- | wc -l"), "0", "{command}");
        bash.screen.press("false kept\r");
        assert_eq!(bash.screen.echo("$? $_"), "1 kept", "{command}");
        bash.lose_the_board();
        assert_eq!(bash.screen.devices(), "", "{command}");
        bash.screen.exit();

        let mut bash = Bash::open_as(&host, &format!("{LOAD}\ntrap own=trap DEBUG"), command);
        assert_eq!(bash.screen.output_of("own=; echo $own"), "trap", "{command}");
        bash.screen.exit();
    }
}

#[test]
fn the_users_own_binding_of_enter_goes_on_working() {
    let host = hooked(1, "");
    let to_macro = r#"bind '"\C-m": "\C-aown=macro; \C-j"'"#;
    host.write("/home/alice/keys", "\"\\C-m\": \"\\C-aown=macro; \\C-j\"\n");
    for bashrc in [
        format!("{to_macro}\n{LOAD}"),
        format!("{LOAD}\n{to_macro}"),
        format!("{LOAD}\nINPUTRC=~/keys"),
    ] {
        let mut bash = Bash::open(&host, &bashrc);
        bash.screen.enter(LOAD);
        bash.screen.press("own=none\n");
        assert_eq!(bash.screen.output_with("echo $own", "\n"), "none");
        bash.lose_the_board();
        assert_eq!(bash.screen.echo("$own \"[$CUDA_VISIBLE_DEVICES]\""), "macro []", "{bashrc}");
        bash.screen.exit();
    }
    let to_command = r#"set -o vi; bind -m vi-command -x '"\C-j": own=command'"#;
    let mut bash = Bash::open(&host, &format!("{LOAD}\n{to_command}"));
    bash.screen.await_key(&bash.pid);
    bash.screen.press("\x1b0\ni");
    assert_eq!(bash.screen.echo("$own"), "command");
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
    // Enter also ends a search, and runs what that has found.
    bash.screen.press("count=0\rcount=$((count + 1))\r\x12count + \r");
    assert_eq!(bash.screen.echo("$count"), "2");
}

#[test]
fn commands_of_several_lines_and_read_work_as_ever() {
    let host = hooked(1, "");
    let mut bash = Bash::open(&host, LOAD);
    for (start, rest) in [
        ("for word in a\rdo\r", "got=$word\rdone\r"),
        ("for word\r", "in a; do got=$word; done\r"),
        ("case x in\r", "y) ;;\rx)\rgot=a;;\resac\r"),
        ("read got <<END\r", "a\rEND\r"),
        ("got=$(\r", "echo a\r)\r"),
        ("got=$(cat <<END\r", "a\rEND\r)\r"),
        ("got=(\r", "a\r)\r"),
        ("got='\r", "a'\r"),
        ("got=\"\r", "a\"\r"),
        ("got=\\\r", "a\r"),
        ("[[ a &&\r", "b ]] &&\rgot=a\r"),
        ("f()\r", "{\rgot=a\r}\rf\r"),
        ("echo \\\r", "a |\rcat > got; got=$(<got)\r"),
        ("((1 +\r", "1)) && got=a\r"),
        ("read -e got\r", "a\r"),
    ] {
        bash.screen.press(&format!("got=\r{start}{rest}"));
        assert_eq!(bash.screen.echo("$got"), "a", "{start:?}");
    }
    bash.lose_the_board();
    assert_eq!(bash.screen.output_with(&format!("if true\rthen\r{SHOW}\rfi"), "\r"), "[]");
}

#[test]
fn the_screen_shows_each_line_once_and_keeps_output_that_lacks_a_newline() {
    let host = hooked(1, "");
    host.write("/home/alice/.bashrc", &format!("PS1='top\\n> '\n{LOAD}\n"));
    let mut alice = host.login("alice");
    alice.ok("tmux new-session -d bash");
    alice.shows("top\n>");
    for (line, shown) in [("printf %s a b", "ab"), ("echo {c,d}", "c d")] {
        alice.ok(&format!("tmux send-keys '{line}' Enter"));
        alice.shows(&format!("{shown}\ntop\n>"));
    }
    let screen = "top\n> printf %s a b\nab\ntop\n> echo {c,d}\nc d\ntop\n>";
    assert_eq!(alice.shows("c d"), screen);
}

#[test]
fn the_hook_outlives_an_assignment_to_prompt_command() {
    let host = hooked(2, "");
    for line in [
        "PROMPT_COMMAND='history -a; own=$?'",
        "export PROMPT_COMMAND='history -a; own=$?'",
        "kept=$PROMPT_COMMAND; tool() { eval \"$kept\"; own=$?; }; PROMPT_COMMAND=tool",
    ] {
        // The prompt shows the variable, so Enter's part of the hook cannot stand in for the prompt's.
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
