//! `gpulock doctor`: checks the installation from the driver to a login's environment.
//! It changes nothing, and any user can run it.

mod bug_report;
mod daemon;
mod docker;
mod hook;
mod jobs;
mod overrides;
mod pam;
mod pam_stack;
mod programs;
mod script;
mod sessions;
mod slurm;
mod sshd;
mod steering;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use common::text::escape;

use crate::failure::{Failure, say};

pub fn run(socket: &Path, bug_report: Option<&Path>) -> Result<(), Failure> {
    let unwritable = |path: &Path, error: io::Error| {
        Failure::Message(1, format!("the report cannot be written to {}: {error}", path.display()))
    };
    let create =
        |path| File::create(path).map(|file| (path, file)).map_err(|e| unwritable(path, e));
    let bug_report = bug_report.map(create).transpose()?;

    let mut report = Report::default();
    let answers = daemon::check(&mut report, socket);
    let sshd = sshd::check(&mut report);
    let stacks = pam::check(&mut report, socket, &sshd.services);
    sessions::check(&mut report);
    jobs::check(&mut report, socket, answers.is_some());
    answers.iter().for_each(|(_, status)| steering::check(&mut report, socket, status));
    answers.iter().for_each(|(_, status)| slurm::check(&mut report, status));
    docker::check(&mut report);
    let mut overriding = overrides::find(&stacks);
    overriding.extend(sshd.overrides);
    overrides::report(&mut report, &overriding);
    hook::check(&mut report);

    let count = |level| report.findings.iter().filter(|finding| finding.level == level).count();
    let (faults, warnings) = (count(Level::Fault), count(Level::Warning));
    let mut text: String = report.findings.iter().map(Finding::lines).collect();
    text += &format!("\nFaults: {faults}. Warnings: {warnings}.\n");
    let printed = io::stdout().write_all(text.as_bytes());
    if let Some((path, mut file)) = bug_report {
        let xml = bug_report::compose(&text, answers.as_ref());
        file.write_all(xml.as_bytes()).map_err(|error| unwritable(path, error))?;
        say(&format!("the report is in {}. Read it before you send it.", path.display()));
    }
    if faults > 0 { Err(Failure::Silent) } else { Ok(printed?) }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Level {
    Fine,
    /// Logins get their boards, but not as well as they could; or something could not be checked.
    Warning,
    Fault,
}

struct Finding {
    level: Level,
    subject: &'static str,
    what: String,
    fix: String,
}

impl Finding {
    fn lines(&self) -> String {
        let word = match self.level {
            Level::Fine => "ok",
            Level::Warning => "warn",
            Level::Fault => "FAULT",
        };
        let line = format!("{word:<5} {}: {}\n", self.subject, escape(&self.what));
        match self.level {
            Level::Fine => line,
            _ => format!("{line}      fix: {}\n", escape(&self.fix)),
        }
    }
}

#[derive(Default)]
struct Report {
    findings: Vec<Finding>,
}

impl Report {
    fn fine(&mut self, subject: &'static str, what: impl Into<String>) {
        self.add(Level::Fine, subject, what.into(), String::new());
    }

    fn warn(&mut self, subject: &'static str, what: impl Into<String>, fix: impl Into<String>) {
        self.add(Level::Warning, subject, what.into(), fix.into());
    }

    fn fault(&mut self, subject: &'static str, what: impl Into<String>, fix: impl Into<String>) {
        self.add(Level::Fault, subject, what.into(), fix.into());
    }

    /// Adds a finding, unless it is there already. Services share files, so the same line can be at
    /// fault twice.
    fn add(&mut self, level: Level, subject: &'static str, what: String, fix: String) {
        if !self.findings.iter().any(|finding| finding.what == what) {
            self.findings.push(Finding { level, subject, what, fix });
        }
    }
}

/// Returns a file's lines with their numbers, whatever its encoding.
fn numbered_lines(path: &Path) -> io::Result<Vec<(usize, String)>> {
    let bytes = std::fs::read(path)?;
    Ok((1..).zip(String::from_utf8_lossy(&bytes).lines().map(String::from)).collect())
}

/// Returns the files that a pattern names, in order.
fn matching(pattern: &str) -> impl Iterator<Item = std::path::PathBuf> + use<> {
    glob::glob(pattern).into_iter().flatten().flatten()
}
