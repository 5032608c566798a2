//! Finding the lines of bash's start-up files that keep the shell hook out of `PROMPT_COMMAND`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::script::commands;
use super::{Report, matching, numbered_lines, programs};

const VARIABLE: &str = "PROMPT_COMMAND";
/// The system's start-up files, each with the text by which another file sources it.
const SYSTEM_SCRIPTS: &[(&str, &str)] = &[
    ("/etc/profile", "/etc/profile "),
    ("/etc/bash.bashrc", "/etc/bash.bashrc"),
    ("/etc/profile.d/*.sh", "/etc/profile.d"),
    ("/etc/bashrc", "/etc/bashrc"),
];
/// A login shell reads only the first of these that exists.
const PROFILES: &[&str] = &[".bash_profile", ".bash_login", ".profile"];
/// From this version on `PROMPT_COMMAND` can be an array, in which the hook outlives an assignment.
const ARRAYS_SINCE: (u32, u32) = (5, 1);
const BASH_TIMEOUT: Duration = Duration::from_secs(5);

/// What a line does to the hook.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Effect {
    Loads,
    /// The line replaces the first element of `PROMPT_COMMAND`.
    Assigns,
    /// The line replaces or unsets all of it.
    Clears,
    /// The line makes it read-only.
    Freezes,
}

pub fn check(report: &mut Report) {
    let mut lines = Vec::new();
    let mut unread = scripts();
    while !unread.is_empty() {
        read(&unread.remove(0).0, &mut unread, &mut lines);
    }
    let Some(loaded) = lines.iter().rposition(|(_, effect)| *effect == Effect::Loads) else {
        return;
    };
    for (position, (place, effect)) in lines.iter().enumerate() {
        let drops = || *effect == Effect::Clears || *effect == Effect::Assigns && !has_arrays();
        if position > loaded && drops() {
            report.warn(
                "hook",
                format!("{place} replaces {VARIABLE}, which takes the shell hook out of bash"),
                "put 'eval \"$(gpulock shell-init bash)\"' after that line",
            );
        } else if *effect == Effect::Freezes
            && !lines[..position].iter().any(|(_, earlier)| *earlier == Effect::Loads)
        {
            report.warn(
                "hook",
                format!(
                    "{place} makes {VARIABLE} read-only, which keeps the shell hook out of bash"
                ),
                "put 'eval \"$(gpulock shell-init bash)\"' before that line",
            );
        }
    }
}

/// Returns the start-up files in their usual order, each with the text by which another sources it.
fn scripts() -> Vec<(PathBuf, &'static str)> {
    let system = SYSTEM_SCRIPTS
        .iter()
        .flat_map(|(pattern, mention)| matching(pattern).map(|file| (file, *mention)));
    let own = env::var_os("HOME").map(PathBuf::from).into_iter().flat_map(|home| {
        let profile = PROFILES.iter().find(|name| home.join(name).exists());
        profile
            .into_iter()
            .chain(&["/.bashrc"])
            .map(move |name| (home.join(name.trim_start_matches('/')), *name))
    });
    system.chain(own).collect()
}

/// Adds the file's effects to `lines`, with those of each unread file at the line that mentions it.
fn read(file: &Path, unread: &mut Vec<(PathBuf, &str)>, lines: &mut Vec<(String, Effect)>) {
    for (number, line) in numbered_lines(file).unwrap_or_default() {
        if line.trim_start().starts_with('#') {
            continue;
        }
        let place = |effect| (format!("{}:{number}", file.display()), effect);
        lines.extend(effects(&line).into_iter().map(place));
        while let Some(at) = unread.iter().position(|(_, mention)| line.contains(mention)) {
            read(&unread.remove(at).0, unread, lines);
        }
    }
}

fn effects(line: &str) -> Vec<Effect> {
    let keeps = [format!("${VARIABLE}"), format!("${{{VARIABLE}")];
    let keeps = keeps.iter().any(|expansion| line.contains(expansion));
    let mut found = Vec::new();
    for (words, _) in commands(line) {
        let Some(first) = words.first().map(String::as_str) else { continue };
        let mut rests = words.iter().filter_map(|word| word.strip_prefix(VARIABLE));
        let Some(rest) = rests.find(|rest| rest.is_empty() || rest.starts_with('=')) else {
            continue;
        };
        let declares = ["export", "declare", "typeset", "readonly"].contains(&first);
        if first == "unset" {
            found.push(Effect::Clears);
        } else if (declares || first.contains('=')) && !rest.is_empty() && !keeps {
            let is_array = line.contains(&format!("{VARIABLE}=("));
            found.push(if is_array { Effect::Clears } else { Effect::Assigns });
        }
        let has_r = words.iter().any(|word| word.starts_with('-') && word.contains('r'));
        if first == "readonly" || declares && has_r {
            found.push(Effect::Freezes);
        }
    }
    if line.contains("shell-init bash") {
        found.push(Effect::Loads);
    }
    found
}

fn has_arrays() -> bool {
    let said = programs::output(Command::new("bash").arg("--version"), BASH_TIMEOUT);
    let said = said.unwrap_or_default();
    let mut numbers = said.split([' ', '.']).filter_map(|word| word.parse().ok());
    numbers.next().zip(numbers.next()).is_none_or(|version| version >= ARRAYS_SINCE)
}

#[cfg(test)]
mod tests {
    use super::Effect::{Assigns, Clears, Freezes, Loads};
    use super::*;

    #[test]
    fn what_lines_do_to_the_hook() {
        for (line, expected) in [
            ("PROMPT_COMMAND=\"history -a\"", &[Assigns][..]),
            ("export PROMPT_COMMAND='history -a; history -n' # shared", &[Assigns]),
            ("[ -n \"$PS1\" ] && PROMPT_COMMAND=title", &[Assigns]),
            ("PROMPT_COMMAND=(title 'history -a')", &[Clears]),
            ("unset -v PROMPT_COMMAND", &[Clears]),
            ("declare -rx PROMPT_COMMAND=audit", &[Assigns, Freezes]),
            ("readonly PROMPT_COMMAND", &[Freezes]),
            ("eval \"$(gpulock shell-init bash)\"", &[Loads]),
            ("PROMPT_COMMAND=\"history -a; $PROMPT_COMMAND\"", &[]),
            ("PROMPT_COMMAND=(title \"${PROMPT_COMMAND[@]}\")", &[]),
            ("PROMPT_COMMAND+=(title)", &[]),
            ("export PROMPT_COMMAND", &[]),
            ("echo PROMPT_COMMAND=title", &[]),
            ("MY_PROMPT_COMMAND=title", &[]),
        ] {
            assert_eq!(effects(line), expected, "{line}");
        }
    }
}
