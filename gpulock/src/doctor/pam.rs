//! Checking the module's place in the PAM stacks.

use std::io::ErrorKind;
use std::path::Path;

use common::module_options::Options;

use super::pam_stack::{self, Rule};
use super::{Report, matching};

pub const MODULE: &str = "pam_gpulock.so";
const SERVICE_DIRS: [&str; 2] = ["/etc/pam.d", "/usr/lib/pam.d"];
const MODULE_DIRS: [&str; 4] = [
    "/usr/lib*/security",
    "/usr/lib/*-linux-*/security",
    "/lib*/security",
    "/lib/*-linux-*/security",
];

/// Returns the stacks that it could read.
pub fn check(report: &mut Report, socket: &Path) -> Vec<Vec<Rule>> {
    let mut stacks = Vec::new();
    for service in ["sshd", "login"] {
        match pam_stack::read(&SERVICE_DIRS.map(Path::new), service) {
            Ok(stack) => {
                let before = report.findings.len();
                if check_stack(report, service, &stack, socket) && report.findings.len() == before {
                    report.fine("pam", format!("{service} runs {MODULE}"));
                }
                stacks.push(stack);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                let what = format!("the stack of {service} cannot be read: {error}");
                report.fault("pam", what, "restore the file, or run this as root");
            }
        }
    }
    if stacks.is_empty() {
        let fix = "install openssh-server, then run sudo pam-auth-update --enable gpulock";
        report.fault("pam", "there is no PAM stack for sshd or login", fix);
    }
    stacks
}

/// False if the service does not get boards at all.
fn check_stack(report: &mut Report, service: &str, stack: &[Rule], socket: &Path) -> bool {
    let Some(position) = stack.iter().position(|rule| rule.is(MODULE)) else {
        let fix = format!(
            "sudo pam-auth-update --enable gpulock. That leaves alone a common-session that was \
             edited by hand: then add `session optional {MODULE}` at the end of /etc/pam.d/{service}"
        );
        unserved(report, service, format!("{service} does not run {MODULE}"), fix);
        return false;
    };
    let (before, rule, after) = (&stack[..position], &stack[position], &stack[position + 1..]);
    let place = &rule.place;

    if let Some(flaw) = flaw(&rule.module) {
        let what = format!("{place}: {} is {flaw}", rule.module.display());
        report.fault("pam", what, "install gpulock again, or take the line out");
    }
    if rule.control != "optional" {
        let what =
            format!("{place}: it is `{}`, which can refuse or cut short a login", rule.control);
        report.fault("pam", what, "make it `optional`");
    }
    if let Some(second) = after.iter().find(|rule| rule.is(MODULE)) {
        report.warn(
            "pam",
            format!("{}: {MODULE} is run a second time", second.place),
            "take one out",
        );
    }
    if let Some(exit) =
        before.iter().find(|r| r.control == "sufficient" || r.control.contains("=done"))
    {
        let what = format!("{}: this can end the stack before {MODULE}", exit.place);
        report.fault("pam", what, format!("put {MODULE} before it"));
    }
    if let Some((_, jump)) =
        (1..).zip(before.iter().rev()).find(|(back, r)| longest_jump(r) >= *back)
    {
        let what = format!("{}: this can jump over {MODULE}", jump.place);
        report.warn("pam", what, "correct the count, unless that is meant");
    }
    for earlier in ["pam_systemd.so", "pam_loginuid.so"] {
        if let Some(late) = after.iter().find(|rule| rule.is(earlier)) {
            let what = format!("{place}: {MODULE} comes before {earlier} ({})", late.place);
            report.fault("pam", what, format!("move it after {earlier}"));
        }
    }
    if !stack.iter().any(|rule| rule.is("pam_loginuid.so")) {
        let what =
            format!("{service} lacks pam_loginuid.so, so boards may linger longer than needed");
        report.warn("pam", what, format!("add `session required pam_loginuid.so` before {MODULE}"));
    }
    check_options(report, service, rule, socket)
}

/// A server may well leave its console alone, but not sshd.
fn unserved(report: &mut Report, service: &str, what: String, fix: String) {
    match service {
        "sshd" => report.fault("pam", what, fix),
        _ => report.warn("pam", what, fix),
    }
}

fn check_options(report: &mut Report, service: &str, rule: &Rule, socket: &Path) -> bool {
    let place = &rule.place;
    let (options, complaints) = Options::parse(rule.arguments.iter().map(String::as_str));
    for complaint in complaints {
        report.fault("pam", format!("{place}: {complaint}"), "correct it; see `man pam_gpulock`");
    }
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    if real(&options.socket) != real(socket) {
        let what =
            format!("{place}: it asks {}, not {}", options.socket.display(), socket.display());
        report.fault("pam", what, "correct socket=, or set GPULOCK_SOCKET to the same");
    }
    let served = options.services.iter().any(|name| name == service);
    if !served {
        unserved(
            report,
            service,
            format!("{place}: services= leaves out {service}"),
            "add it".into(),
        );
    }
    served
}

/// What is wrong with the module's file. libpam looks for a bare name among its own modules.
fn flaw(module: &Path) -> Option<&'static str> {
    let dirs =
        MODULE_DIRS.into_iter().flat_map(matching).filter(|dir| dir.join("pam_permit.so").exists());
    let Some(file) = dirs.map(|dir| dir.join(module)).find(|file| file.exists()) else {
        return Some("missing");
    };
    // The names of the sections come last in the file, so one that was cut short lacks them.
    let bytes = std::fs::read(file).ok()?;
    let has = |text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
    (!(bytes.starts_with(b"\x7fELF") && has("pam_sm_open_session") && has(".shstrtab")))
        .then_some("damaged")
}

/// How many of the rules after it this one can skip, as with `[success=1]`.
fn longest_jump(rule: &Rule) -> usize {
    let actions = rule.control.split_whitespace().filter_map(|pair| pair.split_once('='));
    actions.filter_map(|(_, action)| action.parse().ok()).max().unwrap_or(0)
}
