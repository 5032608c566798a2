//! Checking what else on the machine begins or ends people's sessions.

use std::process::Command;

use common::text::switch;
use serde_json::Value;

use super::{Report, programs};
use crate::ask::TIMEOUT;

pub fn check(report: &mut Report) {
    if kills_user_processes() {
        report.warn(
            "logind",
            "KillUserProcesses=yes ends nohup and tmux at logout, so only submitted jobs outlive a login",
            "set KillUserProcesses=no in /etc/systemd/logind.conf or its drop-ins, then sudo \
             systemctl restart systemd-logind",
        );
    }
    let prefs = serde_json::from_str::<Value>(&printed("tailscale", "debug prefs"));
    if prefs.is_ok_and(|prefs| prefs["RunSSH"] == true) {
        report.warn(
            "tailscale",
            "Tailscale SSH is on. Its logins without a terminal, such as VS Code's, can bypass \
             the module and see every board",
            "sudo tailscale set --ssh=false, to have sshd serve them; or set enforce.mode = \"deny\"",
        );
    }
}

/// Returns what the program prints, or nothing where there is no such program.
fn printed(program: &str, arguments: &str) -> String {
    programs::output(Command::new(program).args(arguments.split(' ')), TIMEOUT).unwrap_or_default()
}

/// Returns whether logind kills a user's processes at logout, now or from its next start.
fn kills_user_processes() -> bool {
    let files = printed("systemd-analyze", "cat-config systemd/logind.conf");
    let settings = files.lines().filter_map(|line| line.split_once('='));
    let last = settings.rev().find(|(key, _)| key.trim() == "KillUserProcesses");
    let ask_logind = "--auto-start=no get-property org.freedesktop.login1 /org/freedesktop/login1 \
                      org.freedesktop.login1.Manager KillUserProcesses";
    last.and_then(|(_, value)| switch(value.trim())) == Some(true)
        || printed("busctl", ask_logind).trim() == "b true"
}
