//! Checking the module's place in the PAM stacks.

use std::io::ErrorKind;
use std::path::Path;

use common::module_options::{DEFAULT_SERVICES, Options};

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

/// A PAM service whose logins ought to get boards.
struct Service {
    name: String,
    /// The name by which findings call the service.
    title: String,
    /// It is a fault, not a warning, if the service gives no boards. A server may well leave its
    /// console alone, but not sshd, nor a service that it has listed itself.
    essential: bool,
    /// The service is in use even without a file of its own, in which case libpam reads `other`.
    named: bool,
}

/// Checks each service's stack, and returns the stacks that could be read. `of_sshd` is as in
/// [`Sshd`](super::sshd::Sshd).
pub fn check(
    report: &mut Report,
    socket: &Path,
    of_sshd: &[(String, Option<String>)],
) -> Vec<Vec<Rule>> {
    let sshd = |(name, place): &(String, Option<String>)| Service {
        name: name.clone(),
        title: place.as_ref().map_or(name.clone(), |at| format!("{name} (PAMServiceName in {at})")),
        essential: true,
        named: place.is_some(),
    };
    let plain = |name: &str, listed| Service {
        name: name.into(),
        title: name.into(),
        essential: listed,
        named: listed,
    };
    let mut services: Vec<Service> =
        of_sshd.iter().map(sshd).chain([plain("login", false)]).collect();
    let (mut stacks, mut next) = (Vec::new(), 0);
    while let Some(service) = services.get(next) {
        next += 1;
        let Some(stack) = read_stack(report, service) else { continue };
        let before = report.findings.len();
        if check_stack(report, service, &stack, socket) && report.findings.len() == before {
            report.fine("pam", format!("{} runs {MODULE}", service.title));
        }
        let rules = stack.iter().filter(|rule| rule.is(MODULE));
        for name in rules.flat_map(|rule| options(rule).0.services) {
            if services.iter().all(|known| known.name != name) && name != "sshd" {
                services.push(plain(&name, !DEFAULT_SERVICES.contains(&name.as_str())));
            }
        }
        stacks.push(stack);
    }
    if stacks.is_empty() {
        let fix = "install openssh-server, then run sudo pam-auth-update --enable gpulock";
        report.fault("pam", "there is no PAM stack for sshd or login", fix);
    }
    stacks
}

fn read_stack(report: &mut Report, service: &Service) -> Option<Vec<Rule>> {
    let read = |name| pam_stack::read(&SERVICE_DIRS.map(Path::new), name);
    let stack = match read(&service.name) {
        Err(error) if error.kind() == ErrorKind::NotFound && service.named => read("other"),
        outcome => outcome,
    };
    if let Some(error) =
        stack.as_ref().err().filter(|it| service.named || it.kind() != ErrorKind::NotFound)
    {
        let what = format!("the stack of {} cannot be read: {error}", service.title);
        report.fault("pam", what, "restore the file, or run this as root");
    }
    stack.ok()
}

fn options(rule: &Rule) -> (Options, Vec<String>) {
    Options::parse(rule.arguments.iter().map(String::as_str))
}

/// Checks one service's stack, and returns false if the service does not get boards at all.
fn check_stack(report: &mut Report, service: &Service, stack: &[Rule], socket: &Path) -> bool {
    let Service { name, title, .. } = service;
    let Some(position) = stack.iter().position(|rule| rule.is(MODULE)) else {
        let by_hand = format!("add 'session optional {MODULE}' at the end of /etc/pam.d/{name}");
        let fix = match service.named {
            true => format!("{by_hand}, with a services= that lists {name}"),
            false => format!(
                "sudo pam-auth-update --enable gpulock. That leaves alone a common-session that \
                 was edited by hand: then {by_hand}"
            ),
        };
        unserved(report, service, format!("{title} does not run {MODULE}"), fix);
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
            format!("{place}: it is '{}', which can refuse or cut short a login", rule.control);
        report.fault("pam", what, "make it 'optional'");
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
            format!("{title} lacks pam_loginuid.so, so boards may linger longer than needed");
        report.warn("pam", what, format!("add 'session required pam_loginuid.so' before {MODULE}"));
    }
    check_options(report, service, rule, socket)
}

fn unserved(report: &mut Report, service: &Service, what: String, fix: String) {
    match service.essential {
        true => report.fault("pam", what, fix),
        false => report.warn("pam", what, fix),
    }
}

fn check_options(report: &mut Report, service: &Service, rule: &Rule, socket: &Path) -> bool {
    let place = &rule.place;
    let (options, complaints) = options(rule);
    for complaint in complaints {
        report.fault("pam", format!("{place}: {complaint}"), "correct it; see 'man pam_gpulock'");
    }
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    if real(&options.socket) != real(socket) {
        let what =
            format!("{place}: it asks {}, not {}", options.socket.display(), socket.display());
        report.fault("pam", what, "correct socket=, or set GPULOCK_SOCKET to the same");
    }
    let served = options.services.contains(&service.name);
    if !served {
        unserved(
            report,
            service,
            format!("{place}: services= leaves out {}", service.title),
            format!("write services={},{}", options.services.join(","), service.name),
        );
    }
    served
}

/// Returns what is wrong with the module's file. libpam looks for a bare name among its own modules.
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

/// Returns how many of the following rules this one can skip, as with `[success=1]`.
fn longest_jump(rule: &Rule) -> usize {
    let actions = rule.control.split_whitespace().filter_map(|pair| pair.split_once('='));
    actions.filter_map(|(_, action)| action.parse().ok()).max().unwrap_or(0)
}
