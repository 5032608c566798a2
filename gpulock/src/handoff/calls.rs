//! The programs that a command line calls, behind wrappers such as `env` and inside `sh -c`.

use std::collections::BTreeMap;
use std::env;

use crate::not_found::assignment;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "fish", "tcsh"];
/// The programs and the shell's keywords that are followed by another command.
const WRAPPERS: [&str; 18] = [
    "env", "nohup", "setsid", "nice", "ionice", "stdbuf", "timeout", "time", "exec", "command",
    "if", "then", "elif", "else", "while", "do", "!", "{",
];

type Variables = BTreeMap<String, String>;

pub struct Call {
    /// The program's name, without its directory.
    pub program: String,
    pub arguments: Vec<String>,
    /// The variables that the command line sets. One that it unsets is empty.
    variables: Variables,
}

impl Call {
    /// Returns the value that the program will find in a variable, unless that is empty.
    pub fn variable(&self, name: &str) -> Option<String> {
        let value = self.variables.get(name).cloned().or_else(|| env::var(name).ok());
        value.filter(|value| !value.is_empty())
    }
}

pub fn of(words: &[String]) -> Vec<Call> {
    within(words, Variables::new())
}

fn within(mut words: &[String], mut variables: Variables) -> Vec<Call> {
    while let Some(word) = words.split_off_first() {
        let program = word.rsplit('/').next().unwrap_or_default();
        // A word such as `-n` or `10s` can only be a wrapper's own argument.
        let is_argument = word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        if let Some((name, value)) = assignment(word) {
            variables.insert(name.into(), value.into());
        } else if word == "-u" {
            variables.extend(words.split_off_first().map(|name| (name.clone(), String::new())));
        } else if SHELLS.contains(&program) {
            let commands = script(words).map(simple_commands).unwrap_or_default();
            return commands.iter().flat_map(|words| within(words, variables.clone())).collect();
        } else if !is_argument && !WRAPPERS.contains(&program) {
            return vec![Call { program: program.into(), arguments: words.into(), variables }];
        }
    }
    Vec::new()
}

/// Returns the script that a shell is given with `-c`, or with a group such as `-lc`.
fn script(arguments: &[String]) -> Option<&str> {
    let has_c =
        |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let after = &arguments[arguments.iter().position(has_c)?..];
    after.iter().map(String::as_str).find(|word| !word.starts_with('-'))
}

/// Splits a script at the operators that are outside quotes, and each part into its words.
fn simple_commands(script: &str) -> Vec<Vec<String>> {
    let (mut quote, mut is_escaped) = (None, false);
    let is_operator = |c: char| {
        match (quote, c) {
            _ if is_escaped => is_escaped = false,
            (None | Some('"'), '\\') => is_escaped = true,
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, ';' | '&' | '|' | '(' | ')' | '`' | '\n') => return true,
            _ => {}
        }
        false
    };
    script.split(is_operator).filter_map(shlex::split).collect()
}
