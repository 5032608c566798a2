//! Commands, their flags and the flags' values, as `--help` lists them.

use super::{Names, TREE, assert_kept};
use crate::harness::Host;

/// Adds a command, its flags and its subcommands.
fn explore(host: &Host, command: &str, names: &mut Names) {
    // Without the `--`, cuthon would pass the question on to Python.
    let end = if command == "cuthon" { "--" } else { "" };
    let help = host.root(&format!("{command} --help {end}"));
    names.insert(command.into());
    let mut heading = "";
    for line in help.lines().filter(|line| !line.is_empty()) {
        match heading {
            _ if !line.starts_with(' ') => heading = line,
            "Commands:" => match line.split_whitespace().next().unwrap() {
                "help" => {}
                word => explore(host, &format!("{command} {word}"), names),
            },
            "Arguments:" | "Options:" => add_entry(command, line, names),
            // gpu_lock lists its flags as calls, each after the program's name.
            "Usage:" => add_entry(command, line.trim().split_once(' ').unwrap().1, names),
            _ => {}
        }
    }
}

/// In `-s, --shell <SHELL>  Whose syntax [possible values: bash, zsh]` are two flags and two values.
fn add_entry(command: &str, entry: &str, names: &mut Names) {
    let words = entry.split_whitespace().map(|word| word.trim_end_matches(','));
    let flags = words.take_while(|word| word.starts_with('-'));
    names.extend(flags.map(|flag| format!("{command} {flag}")));
    if let Some((_, list)) = entry.split_once("[possible values: ") {
        let values = list.split(']').next().unwrap().split(", ");
        names.extend(values.map(|value| format!("{command} takes {value}")));
    }
}

#[test]
fn every_command_and_flag_is_kept() {
    let examples = [
        "gpulock run -n",
        "gpulock fleet run --min-memory",
        "gpulock report takes day",
        "gpulock shell-init takes fish",
        "gpufs --check-config",
        "gpu_lock.py --id-to-hog",
        "cuthon --num_gpus",
        "gpu_usage",
    ];
    assert_kept(&examples, |host| {
        // The old scripts answer by asking the daemon.
        host.start_daemon();
        let mut names = Names::new();
        for program in host.root(&format!("ls {TREE}/usr/bin")).lines() {
            explore(host, program, &mut names);
        }
        names
    });
}
