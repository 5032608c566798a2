//! Finding the script that a submission is to copy, and refusing one that could not run.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use common::jobs::MAX_PAYLOAD;
use common::text::escape;
use formats::sbatch::{self, Directive};

use crate::failure::Failure;
use crate::run;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];
const STANDARD_INPUT: &str = "the script on standard input";

pub struct Copy {
    /// This names it in messages.
    pub source: String,
    /// What its job is called, and shown as.
    pub name: String,
    pub shown: String,
    pub text: Vec<u8>,
    /// Its path goes after `at` words of the command. Without that, it is the command's standard input.
    pub command: Vec<OsString>,
    pub at: Option<usize>,
    pub directives: Option<Vec<Directive>>,
}

/// Returns the script on standard input, or the one that the command names if that has `#SBATCH` lines or is no
/// command on the path, as `job.sh` is not.
pub fn find(command: &[OsString]) -> Result<Option<Copy>, Failure> {
    if command.is_empty() || reads_its_script(command) {
        return from_standard_input(command).map(Some);
    }
    let at = script_of_shell(command).unwrap_or(0);
    let (word, source) = (&command[at], escape(command[at].as_bytes()));
    let path = Some(PathBuf::from(word)).filter(|it| it.is_file()).or_else(|| run::find(word).ok());
    let Some(text) = path.and_then(|path| read_script(&path).ok().flatten()) else {
        return Ok(None);
    };
    let refuse = |why: &str| Err(Failure::usage(format!("{source} {why}")));
    if [b"\xff\xfe", b"\xfe\xff"].iter().any(|mark| text.starts_with(*mark)) {
        return refuse("is UTF-16 text, which no shell reads. Save it as UTF-8.");
    }
    let tidy = tidy(&text);
    let directives = directives(&tidy, &source)?;
    let is_no_command =
        at == 0 && tidy.starts_with(b"#!") && run::find(word) == Err(io::ErrorKind::NotFound);
    if directives.is_none() && !is_no_command {
        // Python, for one, reads such lines, but not if the kernel has to find it by the first.
        let is_hurt = at > 0 || text.starts_with(b"#!") || text.starts_with(MARK);
        return match is_hurt && tidy != text {
            true => check_text(&tidy, &source).and(refuse(&format!(
                "was saved for Windows, with CRLF line ends or a byte order mark, and would not run. \
                 'dos2unix' mends that, and 'gpulock submit < {source}' runs a mended copy."
            ))),
            false => Ok(None),
        };
    }
    check_text(&tidy, &source)?;
    let before = if at > 0 { command[..at].to_vec() } else { interpreter(&tidy) };
    Ok(Some(Copy {
        name: run::name_of(word),
        shown: run::line_of(command),
        at: Some(before.len()),
        command: [&before, &command[at + 1..]].concat(),
        text: tidy,
        directives,
        source,
    }))
}

fn from_standard_input(command: &[OsString]) -> Result<Copy, Failure> {
    let text = if io::stdin().is_terminal() { Vec::new() } else { read(io::stdin())? };
    if text.trim_ascii().is_empty() {
        return Err(Failure::usage(
            "there is nothing to run. Write 'gpulock submit -- COMMAND', 'gpulock submit job.sh' or \
             'gpulock submit < job.sh'.",
        ));
    }
    let text = tidy(&text);
    check_text(&text, STANDARD_INPUT)?;
    let own = command.is_empty().then(|| interpreter(&text));
    let name = command.first().map_or("script".into(), |it| run::name_of(it));
    Ok(Copy {
        source: STANDARD_INPUT.into(),
        shown: format!("{name} (from standard input)"),
        name,
        directives: directives(&text, STANDARD_INPUT)?,
        at: own.as_ref().map(Vec::len),
        command: own.unwrap_or_else(|| command.to_vec()),
        text,
    })
}

fn read(from: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    from.take(MAX_PAYLOAD as u64 + 1).read_to_end(&mut text).map(|_| text)
}

/// Reads a file unless it is a compiled program.
fn read_script(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let (mut file, mut head) = (File::open(path)?, Vec::new());
    (&mut file).take(4).read_to_end(&mut head)?;
    (head != b"\x7fELF").then(|| read(head.chain(file))).transpose()
}

const MARK: &[u8] = b"\xef\xbb\xbf";

/// Undoes what an editor on Windows does to a script.
fn tidy(text: &[u8]) -> Vec<u8> {
    let text = text.strip_prefix(MARK).unwrap_or(text);
    let lines = || text.split(|byte| *byte == b'\n');
    match lines().next().is_some_and(|first| first.ends_with(b"\r")) {
        true => Vec::from_iter(lines().map(|it| it.strip_suffix(b"\r").unwrap_or(it))).join(&b'\n'),
        false => text.to_vec(),
    }
}

fn check_text(text: &[u8], source: &str) -> Result<(), Failure> {
    let why = match () {
        _ if text.len() > MAX_PAYLOAD => format!("is over {} MiB.", MAX_PAYLOAD >> 20),
        _ if text.contains(&0) => "has NUL bytes, as UTF-16 text has. Save it as UTF-8.".into(),
        _ if text.starts_with(b"#") && !text.contains(&b'\n') && text.contains(&b'\r') => {
            "has only carriage returns for line ends. Save it with those of Unix.".into()
        }
        _ => return Ok(()),
    };
    Err(Failure::usage(format!("{source} {why}")))
}

fn directives(text: &[u8], source: &str) -> Result<Option<Vec<Directive>>, Failure> {
    sbatch::directives(text).map_err(|why| Failure::usage(format!("{source}, {why}")))
}

/// Reads the first line as the kernel does. A script without one is bash's.
fn interpreter(text: &[u8]) -> Vec<OsString> {
    let first = text.split(|byte| *byte == b'\n').next().and_then(|line| line.strip_prefix(b"#!"));
    let first = first.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).unwrap_or(b"bash");
    let words = first.splitn(2, u8::is_ascii_whitespace);
    words.map(|word| OsStr::from_bytes(word.trim_ascii()).into()).collect()
}

/// Returns where an interpreter's options end, unless one of them gives it its work.
fn end_of_options(command: &[OsString]) -> Option<usize> {
    let mut at = 1;
    while let Some(option) = command.get(at).and_then(|it| it.to_str()?.strip_prefix('-')) {
        let is_long = option.starts_with('-');
        if ["-help", "-version", "-command"].contains(&option)
            || (!is_long && option.contains(['c', 'm', 'V', 'h']))
        {
            return None;
        } else if option.is_empty() || (!is_long && option.contains('s') && is_shell(&command[0])) {
            return Some(command.len());
        }
        at += if !is_long && option.ends_with(['o', 'W', 'X']) { 2 } else { 1 };
    }
    Some(at)
}

fn is_shell(program: &OsStr) -> bool {
    SHELLS.contains(&run::name_of(program).as_str())
}

/// Returns whether it is a shell or a Python that has been given no script, and so would read one.
fn reads_its_script(command: &[OsString]) -> bool {
    let name = run::name_of(&command[0]);
    let is_python = name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit()) == "python";
    (is_python || is_shell(&command[0]))
        && end_of_options(command).is_some_and(|at| at >= command.len())
}

fn script_of_shell(command: &[OsString]) -> Option<usize> {
    end_of_options(command).filter(|at| is_shell(&command[0]) && *at < command.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_interpreter_without_a_script_reads_standard_input() {
        let reads =
            |line: &str| reads_its_script(&Vec::from_iter(line.split(' ').map(OsString::from)));
        for line in ["bash", "/bin/sh -e", "bash -euo pipefail", "sh -s a b", "python3.11 -u - x"] {
            assert!(reads(line), "{line}");
        }
        for line in
            ["bash job.sh", "sh -ec true", "python -m x", "python -s x.py", "bash --version", "cat"]
        {
            assert!(!reads(line), "{line}");
        }
    }
}
