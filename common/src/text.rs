//! Text that comes from outside: reading it as it was typed, and showing it harmlessly.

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

/// Returns at most `width` characters of the text, ending in `~` where some were cut.
pub fn shorten(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        return text.to_owned();
    }
    text.chars().take(width.saturating_sub(1)).chain(['~']).collect()
}

/// Returns the program's name in a command line whose words have been joined, as the driver gives it.
pub fn program_of(command: &str) -> &str {
    let path = command.split_whitespace().next().unwrap_or_default();
    path.rsplit('/').next().unwrap_or(path)
}

/// Reads yes or no, in any of the usual words.
pub fn switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" | "enabled" => Some(true),
        "0" | "off" | "false" | "no" | "disabled" => Some(false),
        _ => None,
    }
}

/// Returns someone's input escaped, shortened and quoted, for use inside an error message.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", shorten(&escape(text.trim()), 60))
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
    fn shorten_counts_characters() {
        assert_eq!(shorten("ééééé", 5), "ééééé");
        assert_eq!(shorten("éééééé", 5), "éééé~");
    }
}
