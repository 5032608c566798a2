//! Finding what sets our variables after the module has: `pam_env`, and shells' start-up files.

use std::env;
use std::path::{Path, PathBuf};

use common::{BY_BUS, DEVICES, ORDER};

use super::pam::MODULE;
use super::pam_stack::Rule;
use super::script::commands;
use super::{Report, matching, numbered_lines};

const SYSTEM_SCRIPTS: &[&str] = &[
    "/etc/profile",
    "/etc/profile.d/*sh",
    "/etc/bash.bashrc",
    "/etc/bashrc",
    "/etc/zsh/z*",
    "/etc/z[slp][hor]*",
    "/etc/csh.*",
    "/etc/fish/config.fish",
    "/etc/fish/conf.d/*.fish",
];
const USER_SCRIPTS: &[&str] = &[
    ".profile",
    ".bash_profile",
    ".bash_login",
    ".bashrc",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".zlogin",
    ".cshrc",
    ".tcshrc",
    ".config/fish/config.fish",
];

pub struct Override {
    /// Where the variable is set, as `FILE:LINE`.
    place: String,
    variable: &'static str,
    /// The line stands in a function or under a condition, and may never run.
    conditional: bool,
}

/// Returns an override, if giving `name` this value undoes what the module exported.
pub fn setting(place: &str, name: &str, value: &str) -> Option<Override> {
    let variable = [DEVICES, ORDER].into_iter().find(|variable| *variable == name)?;
    // A value such as `${CUDA_VISIBLE_DEVICES-0}` keeps ours. With `:-` it would undo the empty
    // value of a full machine.
    let keeps =
        value.contains(&format!("${{{name}-")) || value.trim_matches('"') == format!("${name}");
    let same = variable == ORDER && value.contains(BY_BUS);
    (!keeps && !same).then(|| Override { place: place.into(), variable, conditional: false })
}

pub fn find(stacks: &[Vec<Rule>]) -> Vec<Override> {
    let home = env::var_os("HOME").map(PathBuf::from);
    let mut found = Vec::new();
    let mut search = |file: &Path, overrides: fn(&str, &str) -> Vec<Override>| {
        for (number, line) in numbered_lines(file).unwrap_or_default() {
            found.extend(overrides(&format!("{}:{number}", file.display()), &line));
        }
    };
    let after_us = stacks.iter().flat_map(|stack| stack.iter().skip_while(|rule| !rule.is(MODULE)));
    for rule in after_us.filter(|rule| rule.is("pam_env.so")) {
        pam_env_files(rule, home.as_deref()).iter().for_each(|file| search(file, in_pam_env));
    }
    let own = home.iter().flat_map(|home| USER_SCRIPTS.iter().map(|name| home.join(name)));
    for script in SYSTEM_SCRIPTS.iter().copied().flat_map(matching).chain(own) {
        search(&script, in_script);
    }
    found
}

pub fn report(report: &mut Report, overrides: &[Override]) {
    for Override { place, variable, conditional } in overrides {
        if *conditional {
            let what = format!("{place} overrides {variable}, if it runs");
            report.warn("environment", what, "take that setting out, if it runs at login");
        } else {
            let what = format!("{place} overrides {variable}, so programs may use another's board");
            report.fault("environment", what, "take that setting out");
        }
    }
    if overrides.is_empty() {
        report.fine("environment", format!("nothing was found that overrides {DEVICES}"));
    }
}

fn pam_env_files(rule: &Rule, home: Option<&Path>) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = match rule.argument("conffile") {
        Some(file) => vec![file.into()],
        None => ["/etc/security/pam_env.conf", "/etc/security/pam_env.conf.d/*.conf"]
            .into_iter()
            .flat_map(matching)
            .collect(),
    };
    if rule.argument("readenv") != Some("0") {
        files.push(rule.argument("envfile").unwrap_or("/etc/environment").into());
    }
    if rule.argument("user_readenv") == Some("1") {
        files.extend(
            home.map(|h| h.join(rule.argument("user_envfile").unwrap_or(".pam_environment"))),
        );
    }
    files
}

/// Returns what a line for `pam_env` overrides. It can be `NAME=value`, with or without `export`,
/// or `NAME DEFAULT=value`, which also replaces.
fn in_pam_env(place: &str, line: &str) -> Vec<Override> {
    let line = line.trim().trim_start_matches("export ").trim_start();
    let (name, value) =
        line.split_once(|c: char| c == '=' || c.is_whitespace()).unwrap_or((line, ""));
    Vec::from_iter(setting(place, name, value))
}

/// Returns what a line of sh, csh or fish sets or unsets for the shell itself. An assignment in
/// front of a command, or inside an alias, is for that command alone.
fn in_script(place: &str, line: &str) -> Vec<Override> {
    let mut found = Vec::new();
    for (words, conditional) in commands(line) {
        let settings = command_settings(&words.iter().map(String::as_str).collect::<Vec<_>>());
        let overrides =
            settings.into_iter().filter_map(|(name, value)| setting(place, name, value));
        found.extend(overrides.map(|found| Override { conditional, ..found }));
    }
    found
}

fn command_settings<'a>(words: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    let operands = || words.iter().copied().skip(1).filter(|word| !word.starts_with('-'));
    let assignments = || words.iter().filter_map(|word| word.split_once('=')).collect();
    match words.first().copied().unwrap_or_default() {
        "export" | "declare" | "typeset" | "readonly" => assignments(),
        "unset" | "unsetenv" => operands().map(|name| (name, "")).collect(),
        "setenv" | "set" => {
            operands().take(1).map(|name| (name, operands().nth(1).unwrap_or(""))).collect()
        }
        // A value from a command, as in `NAME=$(pick one)`, has spaces of its own.
        first if first.contains("=$(") || first.contains("=`") => assignments(),
        _ if words.iter().all(|word| word.contains('=')) => assignments(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_conditional(expected: &[bool], lines: &[&str]) {
        for line in lines {
            let found: Vec<bool> =
                in_script("", line).iter().map(|found| found.conditional).collect();
            assert_eq!(found, expected, "{line}");
        }
    }

    #[test]
    fn lines_that_override() {
        assert_conditional(
            &[false],
            &[
                "export CUDA_VISIBLE_DEVICES=0,1",
                "export \"CUDA_VISIBLE_DEVICES=0\"",
                "CUDA_VISIBLE_DEVICES=\"0, 1\"; export CUDA_VISIBLE_DEVICES",
                "CUDA_VISIBLE_DEVICES=$(gpu_lock --id)",
                "export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}",
                "setenv CUDA_VISIBLE_DEVICES 0",
                "set -gx CUDA_VISIBLE_DEVICES 0",
                "export CUDA_DEVICE_ORDER=FASTEST_FIRST",
            ],
        );
    }

    #[test]
    fn lines_that_may() {
        assert_conditional(
            &[true],
            &[
                "    export CUDA_VISIBLE_DEVICES=$1",
                "[ -n \"$SSH_TTY\" ] && export A=1 CUDA_VISIBLE_DEVICES=",
                "if true; then unset -v CUDA_VISIBLE_DEVICES; fi",
                "case $- in *i*) export CUDA_VISIBLE_DEVICES=0;; esac",
            ],
        );
    }

    #[test]
    fn lines_that_do_not() {
        assert_conditional(
            &[],
            &[
                "# export CUDA_VISIBLE_DEVICES=0; export CUDA_VISIBLE_DEVICES=1",
                "true # ; export CUDA_VISIBLE_DEVICES=0",
                "alias cpu='cd; CUDA_VISIBLE_DEVICES='",
                "CUDA_VISIBLE_DEVICES=0 python train.py",
                "echo \"CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES\"",
                "export CUDA_VISIBLE_DEVICES",
                "export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-}",
                "export MY_CUDA_VISIBLE_DEVICES=0",
                "export CUDA_DEVICE_ORDER=\"PCI_BUS_ID\"",
            ],
        );
    }
}
