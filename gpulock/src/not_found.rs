//! Hints for a command that is not found because it was meant for a shell.

use std::env;
use std::ffi::OsStr;
use std::path::Path;

use common::text::escape;

const BUILT_INS: [&str; 10] =
    [".", "cd", "eval", "exec", "export", "set", "source", "time", "ulimit", "unset"];
const SHELL_SYNTAX: [char; 10] = ['|', '&', ';', '<', '>', '(', ')', '$', '*', '`'];

/// Returns sentences on what to type instead.
pub fn hints(program: &OsStr) -> Vec<String> {
    let word = escape(program.as_encoded_bytes());
    let quoted = shlex::try_quote(&word).unwrap_or_default();
    let is_line = word.contains(' ') || word.contains(SHELL_SYNTAX);
    let through_shell =
        format!("No shell reads the command. To have one read it, write: -- bash -c {quoted}");
    if let Some((name, _)) = assignment(&word) {
        let hint = match name {
            common::DEVICES => {
                format!("Leave out {name}. To choose boards, write '--gpu LIST' before '--'.")
            }
            _ => format!(
                "To set a variable, write '-- env {name}=VALUE COMMAND', or put '{name}=VALUE' before \
                 'gpulock'."
            ),
        };
        return [hint].into_iter().chain(is_line.then_some(through_shell)).collect();
    }
    let hint = if word.contains(SHELL_SYNTAX) {
        through_shell
    } else if is_line {
        format!("The quotes make one word of the whole command. Leave them out: '-- {word}'.")
    } else if word.is_empty() || word.contains('/') {
        return Vec::new();
    } else if BUILT_INS.contains(&word.as_str()) {
        format!("'{word}' is built into the shell. Write: -- bash -c '{word} ...'")
    } else if env::var_os(format!("BASH_FUNC_{word}%%")).is_some() {
        format!("'{word}' is a shell function. Write: -- bash -c '{word} ...'")
    } else if Path::new(program).is_file() {
        format!("That file is not on the PATH. Write './{word}', or name its interpreter first.")
    } else {
        // A shell does not pass on its aliases, or the functions that it has not exported.
        format!(
            "A shell function or an alias is not a program. For a function, run 'export -f {word}' \
             and then write: -- bash -c '{word} ...'"
        )
    };
    vec![hint]
}

/// Splits a word that a shell would take as `NAME=VALUE`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}
