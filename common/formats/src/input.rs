//! Reading a file of bounded size, and decoding its bytes as text.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("larger than the limit of {} MiB", most >> 20)]
    TooLarge { most: usize },
    #[error("line {line}: not UTF-8 text")]
    NotText { line: usize },
}

/// Reads a file of at most this many bytes.
pub fn read(path: &Path, most: usize) -> Result<Vec<u8>, InputError> {
    let mut bytes = Vec::new();
    let size = File::open(path)?.take(most as u64 + 1).read_to_end(&mut bytes)?;
    if size > most { Err(InputError::TooLarge { most }) } else { Ok(bytes) }
}

/// Decodes UTF-8, or what a byte order mark names, and drops the mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, InputError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let line =
        || text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
    if is_malformed { Err(InputError::NotText { line: line() }) } else { Ok(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decode_drops_byte_order_marks_and_names_the_first_bad_line() {
        for bytes in [&b"on"[..], b"\xef\xbb\xbfon", b"\xff\xfeo\0n\0", b"\xfe\xff\0o\0n"] {
            assert_eq!(decode(bytes).unwrap(), "on");
        }
        assert_eq!(decode(b"fine\ncaf\xe9").unwrap_err().to_string(), "line 2: not UTF-8 text");
    }
}
