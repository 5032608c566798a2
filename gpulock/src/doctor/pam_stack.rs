//! Reading a PAM service's session stack, as libpam would put it together.

use std::io;
use std::path::{Path, PathBuf};

use super::numbered_lines;

/// This limit on nested includes keeps a file that includes itself from looping. libpam's own is of
/// this order.
const MAX_DEPTH: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub struct Rule {
    /// Where the rule stands, as `FILE:LINE`.
    pub place: String,
    pub control: String,
    pub module: PathBuf,
    pub arguments: Vec<String>,
}

impl Rule {
    pub fn is(&self, module: &str) -> bool {
        self.module.file_name().is_some_and(|name| name == module)
    }

    /// Returns the value of the last `key=value`.
    pub fn argument(&self, key: &str) -> Option<&str> {
        self.arguments.iter().rev().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }
}

/// Returns a service's session rules. `dirs` are searched in order. `NotFound` means that there is
/// no such service.
pub fn read(dirs: &[&Path], service: &str) -> io::Result<Vec<Rule>> {
    let mut rules = Vec::new();
    include(dirs, service, MAX_DEPTH, &mut rules)?;
    Ok(rules)
}

fn include(dirs: &[&Path], name: &str, depth: usize, rules: &mut Vec<Rule>) -> io::Result<()> {
    let path = dirs.iter().map(|dir| dir.join(name)).find(|path| path.exists());
    let path = path.ok_or(io::ErrorKind::NotFound)?;
    let mut lines = numbered_lines(&path)?.into_iter();
    while let Some((number, mut line)) = lines.next() {
        while !line.contains('#') && line.trim_end().ends_with('\\') {
            let rest = lines.next().unwrap_or_default().1;
            line = format!("{} {rest}", line.trim_end().trim_end_matches('\\'));
        }
        let mut words = words(line.split('#').next().unwrap_or_default()).into_iter();
        let kind = words.next().unwrap_or_default().to_lowercase();
        let control = match kind.trim_start_matches('-') {
            "@include" => "include".to_owned(),
            "session" => words.next().unwrap_or_default().to_lowercase(),
            _ => continue,
        };
        let Some(module) = words.next() else { continue };
        if !matches!(control.as_str(), "include" | "substack") {
            let place = format!("{}:{number}", path.display());
            rules.push(Rule { place, control, module: module.into(), arguments: words.collect() });
        } else if depth > 0 {
            let blame =
                |error| io::Error::other(format!("{}:{number}: {module}: {error}", path.display()));
            include(dirs, &module, depth - 1, rules).map_err(blame)?;
        }
    }
    Ok(())
}

/// Splits a line into words. What stands in square brackets is one word.
fn words(mut line: &str) -> Vec<String> {
    let mut words = Vec::new();
    loop {
        line = line.trim_start();
        let (word, rest) = match line.strip_prefix('[') {
            _ if line.is_empty() => return words,
            Some(inner) => inner.split_once(']').unwrap_or((inner, "")),
            None => line.split_once(char::is_whitespace).unwrap_or((line, "")),
        };
        words.push(word.to_owned());
        line = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn includes_brackets_comments_and_continuations_are_followed() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(dir.path().join(name), text).unwrap();
        write(
            "sshd",
            "auth include absent\n@include common\n# session required pam_no.so\nSession substack last\n",
        );
        write(
            "common",
            "-session [success=ok default=ignore] /lib/pam_a.so \\\n  x=1 [y=2 3] # z=4\n",
        );
        write("last", "session optional pam_b.so");
        let rules = read(&[dir.path()], "sshd").unwrap();
        let expected = Rule {
            place: format!("{}:1", dir.path().join("common").display()),
            control: "success=ok default=ignore".into(),
            module: "/lib/pam_a.so".into(),
            arguments: vec!["x=1".into(), "y=2 3".into()],
        };
        assert_eq!(rules[0], expected);
        assert!(rules[0].is("pam_a.so") && rules[1].is("pam_b.so") && rules.len() == 2);
        assert_eq!(read(&[dir.path()], "login").unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
