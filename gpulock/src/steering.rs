//! Giving a command or a shell the library that steers its programs.

use std::path::Path;
use std::process::Command;

use common::steering::{INJECTION, Published, is_ours};

use crate::handoff;

/// NVIDIA's profiler refuses to start while the variable is set.
const PROFILERS: [&str; 3] = ["ncu", "ncu-ui", "nv-nsight-cu-cli"];

/// Returns the library, if there is one and the variable that has this `value` names no other.
pub fn library(socket: &Path, value: Option<&str>) -> Option<String> {
    Published::read(socket)?.library.filter(|_| is_ours(value))
}

/// `value` is what the command would find in the variable.
pub fn give_to(command: &mut Command, socket: &Path, value: Option<String>) {
    let words = || [command.get_program()].into_iter().chain(command.get_args());
    let is_profiled = words()
        .any(|word| PROFILERS.iter().any(|it| word.to_string_lossy().contains(it)))
        && handoff::programs(words()).any(|program| PROFILERS.contains(&program.as_str()));
    if is_profiled && is_ours(value.as_deref()) {
        command.env_remove(INJECTION);
    } else if let Some(library) = library(socket, value.as_deref()) {
        command.env(INJECTION, library);
    }
}

/// This is for a command that has our own environment.
pub fn pass_on(command: &mut Command, socket: &Path) {
    give_to(command, socket, crate::environment::variable(INJECTION));
}
