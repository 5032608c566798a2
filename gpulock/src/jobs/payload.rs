//! A job's arguments and environment as they are stored: the number of arguments, the arguments, and
//! then each variable's name and value, with a NUL after each. No later release may read it otherwise.
//! A copied script follows those.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

pub fn pack(
    command: &[OsString],
    variables: impl Iterator<Item = (OsString, OsString)>,
) -> Vec<u8> {
    let count = OsString::from(command.len().to_string());
    let words = [count]
        .into_iter()
        .chain(command.iter().cloned())
        .chain(variables.flat_map(<[_; 2]>::from));
    words.flat_map(|word| word.into_encoded_bytes().into_iter().chain([0])).collect()
}

/// Returns the command, with that environment and no other. `inserted` is a further word, and its place.
pub fn unpack(
    payload: &[u8],
    inserted: Option<(usize, &OsStr)>,
    boards: &[String],
) -> Option<Command> {
    let words =
        Vec::from_iter(payload.strip_suffix(&[0])?.split(|byte| *byte == 0).map(OsStr::from_bytes));
    let (count, words) = words.split_first()?;
    let (arguments, variables) = words.split_at_checked(count.to_str()?.parse().ok()?)?;
    let (at, word) = inserted.unzip();
    let (before, after) = arguments.split_at_checked(at.unwrap_or(0))?;
    let arguments =
        Vec::from_iter([before, word.as_slice(), after].concat().into_iter().map(OsStr::to_owned));
    let (program, arguments) = arguments.split_first()?;
    let mut command = Command::new(program);
    command
        .args(crate::podman::confine(program, arguments, boards))
        .env_clear()
        .envs(variables.as_chunks().0.iter().map(|[name, value]| (name, value)));
    Some(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_words_and_bytes_that_are_no_text_come_back_as_they_were() {
        let word = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
        let payload = pack(
            &[word(b"echo"), word(b""), word(b"\xff\n")],
            [(word(b"A"), word(b""))].into_iter(),
        );
        assert_eq!(payload, b"3\0echo\0\0\xff\n\0A\0\0");
        let command = unpack(&payload, None, &[]).unwrap();
        assert_eq!(Vec::from_iter(command.get_args()), [word(b""), word(b"\xff\n")]);
        assert_eq!(Vec::from_iter(command.get_envs()), [(OsStr::new("A"), Some(OsStr::new("")))]);
        assert!(
            [&b""[..], b"0\0", b"2\0echo\0", b"x\0"]
                .iter()
                .all(|bad| unpack(bad, None, &[]).is_none())
        );
    }
}
