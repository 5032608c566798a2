//! Text that comes from outside: decoding it as it was typed, and showing it harmlessly.

use std::fmt::Write;

/// Makes a name safe to print on one line of a terminal. Control characters, the marks that
/// reorder text and bytes that are not UTF-8 appear as `\xNN` or `\u{NNNN}`.
pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            let reorders = matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            let _ = if c.is_ascii_control() {
                write!(shown, "\\x{:02x}", u32::from(c))
            } else if c.is_control() || reorders {
                write!(shown, "{}", c.escape_unicode())
            } else {
                shown.write_char(c)
            };
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown
}

/// At most `width` characters, ending in `~` where some were cut.
pub fn shorten(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        return text.to_owned();
    }
    text.chars().take(width.saturating_sub(1)).chain(['~']).collect()
}

/// The program's name in a command line whose words have been joined, as the driver gives it.
pub fn program_of(command: &str) -> &str {
    let path = command.split_whitespace().next().unwrap_or_default();
    path.rsplit('/').next().unwrap_or(path)
}

/// Yes or no, in any of the usual words.
pub fn switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" | "enabled" => Some(true),
        "0" | "off" | "false" | "no" | "disabled" => Some(false),
        _ => None,
    }
}

/// Someone's input, for use inside an error message.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", shorten(&escape(text.trim()), 60))
}

/// Decodes UTF-8, or UTF-16 that begins with a byte order mark, and drops the mark.
/// The error is the number of the first line that is neither.
pub fn decode(bytes: &[u8]) -> Result<String, usize> {
    let utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = body.as_chunks::<2>();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok().filter(|_| odd.is_empty()).ok_or(1)
    };
    match bytes {
        [0xff, 0xfe, body @ ..] => utf16(body, u16::from_le_bytes),
        [0xfe, 0xff, body @ ..] => utf16(body, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, body @ ..] | body => match str::from_utf8(body) {
            Ok(text) => Ok(text.to_owned()),
            Err(error) => {
                Err(1 + body.iter().take(error.valid_up_to()).filter(|b| **b == b'\n').count())
            }
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_disarms_terminal_codes_and_keeps_letters() {
        assert_eq!(escape(b"a\x1b[2J\n\xff\xc3\xa9"), r"a\x1b[2J\x0a\xffé");
        assert_eq!(escape("\u{9b}\u{202e}"), r"\u{9b}\u{202e}");
    }

    #[test]
    fn decode_drops_byte_order_marks() {
        for bytes in [&b"on"[..], b"\xef\xbb\xbfon", b"\xff\xfeo\0n\0", b"\xfe\xff\0o\0n"] {
            assert_eq!(decode(bytes).as_deref(), Ok("on"));
        }
        assert_eq!(decode(b"fine\ncaf\xe9"), Err(2));
    }

    #[test]
    fn shorten_counts_characters() {
        assert_eq!(shorten("ééééé", 5), "ééééé");
        assert_eq!(shorten("éééééé", 5), "éééé~");
    }
}
