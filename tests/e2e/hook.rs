//! The shell hook, in real shells on a real terminal.

use crate::harness::{Host, Screen, until};

pub const SHELLS: [&str; 3] = ["bash", "zsh", "fish"];

pub fn hooked(boards: usize, config: &str) -> Host {
    with_hooks(Host::start(&vec![""; boards], config))
}

/// Turns the hook on in each of alice's shells.
pub fn with_hooks(host: Host) -> Host {
    host.terminal("alice").ok(
        r#"cd; mkdir -p .config/fish .local/share/fish/generated_completions .cache/fish/generated_completions
        echo 'set -u; eval "$(gpulock shell-init bash)"' > .bashrc
        echo 'set -u; eval "$(gpulock shell-init zsh)"' > .zshrc
        echo 'gpulock shell-init fish | source; function fish_prompt; end; function fish_title; end' > .config/fish/config.fish"#,
    );
    host.root("rm -f /etc/bash.bashrc; rm -rf /etc/fish /etc/zsh");
    host
}

pub fn own_pid(screen: &mut Screen<'_>, shell: &str) -> String {
    screen.echo(if shell == "fish" { "$fish_pid" } else { "$$" })
}

/// It grows whenever the shell reaps a child.
pub fn childrens_page_faults(host: &Host, pid: &str) -> String {
    host.root(&format!("cut -d' ' -f11 /proc/{pid}/stat"))
}

#[test]
fn the_next_prompt_has_the_new_boards_unless_the_value_was_set_by_hand() {
    let host = hooked(3, "");
    for shell in SHELLS {
        let mut screen = Screen::open(&host, "alice", shell);
        assert_eq!(screen.devices(), "0", "{shell}");
        screen.enter("echo 1 > /run/gpus/1/lock");
        assert_eq!(screen.devices(), "0,1", "{shell}");
        screen.press("gpulock unlock; false\r");
        assert_eq!(screen.echo(if shell == "fish" { "$status" } else { "$?" }), "1", "{shell}");
        assert_eq!(screen.devices(), "0", "{shell}");

        screen.enter("export CUDA_VISIBLE_DEVICES=7; gpulock lock 2 --for 1h");
        assert_eq!(screen.devices(), "7", "{shell}");
        screen.enter(if shell == "fish" {
            "gpulock env | source"
        } else {
            "eval \"$(gpulock env)\""
        });
        assert_eq!(screen.devices(), "0,2", "{shell}");
        host.root("gpulock unlock --force 0,2");
        screen.enter("true");
        assert_eq!(screen.devices(), "", "{shell}");
        screen.exit();
    }
}

#[test]
fn an_exported_prompt_command_does_not_trouble_a_bash_without_the_hook() {
    let host = hooked(1, "");
    let mut screen = Screen::open(&host, "alice", "bash");
    screen.enter("export PROMPT_COMMAND");
    assert_eq!(screen.output_of("bash --norc -i <<< true 2>&1 | grep -c 'not found'"), "0");
}

#[test]
fn a_shell_inside_a_job_keeps_the_jobs_boards() {
    let host = hooked(2, "");
    let mut screen = Screen::open(&host, "alice", "gpulock run --gpu 1 -- bash");
    screen.enter("true");
    assert_eq!(screen.devices(), "1");
}

#[test]
fn a_shell_inside_a_job_on_the_first_boards_keeps_their_indexes() {
    let host = hooked(2, "");
    for shell in SHELLS {
        let mut screen = Screen::open(&host, "alice", &format!("gpulock run --gpu 0,1 -- {shell}"));
        assert_eq!(screen.devices(), "0,1", "{shell}");
        screen.exit();
        host.until("free", "0,1");
    }
}

#[test]
fn a_prompt_starts_no_process_while_nothing_changes_and_survives_a_stopped_daemon() {
    let host = hooked(3, "");
    for shell in SHELLS {
        let mut screen = Screen::open(&host, "alice", shell);
        let pid = own_pid(&mut screen, shell);
        let before = childrens_page_faults(&host, &pid);
        // Neither another user's holds nor this user's jobs concern it.
        host.terminal("bob").ok("gpulock lock; gpulock unlock");
        host.terminal("alice").ok("gpulock run -n 2 -- true");
        (0..3).for_each(|_| screen.enter("true"));
        assert_eq!(childrens_page_faults(&host, &pid), before, "{shell}");

        host.root("gpulock unlock --force 0");
        host.signal_daemon("STOP");
        screen.enter("true");
        assert_ne!(childrens_page_faults(&host, &pid), before, "{shell}");
        assert_eq!(screen.devices(), "0", "{shell}");
        host.signal_daemon("CONT");
        until(|| screen.devices(), String::is_empty);
        screen.exit();
        host.until("free", "0,1,2");
    }
}

#[test]
fn an_old_tmux_pane_is_corrected() {
    for shell in SHELLS {
        let host = hooked(3, "login.linger = '1s'");
        let mut first = host.login("alice");
        first.ok(&format!("tmux new-session -d {shell}"));
        first.exit();
        host.until("0/state", "free");
        let _bob = host.login("bob");

        let mut alice = host.terminal("alice");
        let mut pane_has = |devices: &str| {
            let look = "tmux send-keys Enter 'echo x$CUDA_VISIBLE_DEVICES > ~/seen' Enter; sleep 0.1; cat ~/seen";
            until(|| alice.run(look).1, |seen| *seen == format!("x{devices}"));
        };
        pane_has("");
        let _second = host.login("alice");
        pane_has("1");
    }
}

#[test]
fn without_the_module_an_interactive_shell_takes_the_login_board() {
    let host = hooked(3, "");
    host.root("sed -i /pam_gpulock/d /etc/pam.d/common-session; cp /home/alice/.bashrc /home/bob");
    for shell in SHELLS {
        let mut screen = Screen::open(&host, "alice", shell);
        screen.shell.line_with("gpulock: GPU 0");
        assert_eq!(
            (screen.devices(), host.holds(0)),
            ("0".into(), vec!["login".into()]),
            "{shell}"
        );
        // Neither a shell inside it nor another user's after sudo takes one more.
        let free = "-i -c 'cat /run/gpus/free'";
        assert_eq!(screen.output_of(&format!("{shell} {free}")), "1,2", "{shell}");
        let as_bob = format!("sudo -H -u bob bash {free} > /tmp/as-bob; cat /tmp/as-bob");
        assert_eq!(screen.output_of(&as_bob), "1,2", "{shell}");
        screen.exit();
        host.until("free", "0,1,2");
    }
    assert_eq!(host.events("hold_began").len(), SHELLS.len());
}

#[test]
fn a_shell_that_is_not_interactive_prints_nothing_and_takes_nothing() {
    let host = hooked(1, "");
    let mut alice = host.terminal("alice");
    for command in [
        "bash -c 'eval \"$(gpulock shell-init bash)\"'",
        "zsh -c 'eval \"$(gpulock shell-init zsh)\"'",
        "fish -c 'gpulock shell-init fish | source'",
    ] {
        assert_eq!(alice.ok(command), "", "{command}");
    }
    assert_eq!(host.events("hold_began").len(), 0);
}

#[test]
fn a_new_shell_that_inherits_a_board_is_corrected_although_its_user_has_no_stamp() {
    let host = hooked(1, "");
    for shell in SHELLS {
        let mut screen = Screen::open(&host, "alice", shell);
        assert_eq!(screen.devices(), "0", "{shell}");
        host.root("gpulock unlock --force 0");
        screen.enter("true");
        screen.enter(&format!("exec env CUDA_VISIBLE_DEVICES=0 GPULOCK_DEVICES=0 {shell} -i"));
        assert_eq!(screen.devices(), "", "{shell}");
        screen.exit();
    }
}

#[test]
fn a_shell_after_sudo_keeps_the_value_with_which_its_programs_get_a_board() {
    let host = hooked(2, "");
    host.install_train();
    host.root("cp /home/alice/.bashrc /home/bob");
    let mut screen = Screen::open(&host, "alice", "sudo -H -u bob bash");
    assert_eq!((screen.devices(), screen.output_of("train")), ("0".into(), "on 1".into()));
}
