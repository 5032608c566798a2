//! The one formatter of tables. It counts the columns that text takes on a terminal, so that rows line
//! up whatever script a name is in.

use unicode_width::UnicodeWidthStr;

#[derive(Debug, Clone, Copy)]
pub enum Column {
    /// Text starts at the left, and is cut to this width.
    Left(usize),
    /// Text ends at the right of this width. It is a number, and is never cut.
    Right(usize),
}

pub fn width(text: &str) -> usize {
    text.width()
}

/// Returns as much of the text as takes at most this width, ending in `~` where some was cut.
pub fn fit(text: &str, most: usize) -> String {
    if width(text) <= most {
        return text.to_owned();
    }
    let starts = text.char_indices().map(|(end, _)| &text[..end]);
    format!("{}~", starts.take_while(|start| width(start) < most).last().unwrap_or_default())
}

/// Lays out one row, with its newline.
pub fn row<const N: usize>(columns: [Column; N], cells: [impl AsRef<str>; N]) -> String {
    styled_row(columns, cells, [None; N])
}

/// Lays out one row like [`row`], with an SGR code for each cell that is to have a colour.
pub fn styled_row<const N: usize>(
    columns: [Column; N],
    cells: [impl AsRef<str>; N],
    styles: [Option<u8>; N],
) -> String {
    let lay_out = |at: usize| {
        let (text, room) = match columns[at] {
            Column::Left(room) => (fit(cells[at].as_ref(), room), room),
            Column::Right(room) => (cells[at].as_ref().to_owned(), room),
        };
        let padding = " ".repeat(room.saturating_sub(width(&text)));
        let text = styles[at].map_or(text.clone(), |code| format!("\x1b[{code}m{text}\x1b[0m"));
        if matches!(columns[at], Column::Left(_)) { text + &padding } else { padding + &text }
    };
    (0..N).map(lay_out).collect::<Vec<_>>().join(" ").trim_end().to_owned() + "\n"
}

/// Breaks a sentence at spaces into lines of at most this width, and indents all but the first.
pub fn wrap(sentence: &str, most: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in sentence.split(' ') {
        match lines.last_mut() {
            Some(last) if width(last) + 1 + width(word) <= most => *last += &format!(" {word}"),
            Some(_) => lines.push(format!("  {word}")),
            None => lines.push(word.into()),
        }
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::Column::{Left, Right};
    use super::*;

    #[test]
    fn rows_line_up_with_wide_and_combining_characters() {
        let rows = ["alice", "张伟", "Zoe\u{308}", "张伟张伟"]
            .map(|name| row([Left(6), Right(3)], [name, "7"]));
        assert_eq!(rows, ["alice    7\n", "张伟     7\n", "Zoe\u{308}      7\n", "张伟~    7\n"]);
    }

    #[test]
    fn a_number_is_never_cut_and_a_colour_takes_no_room() {
        assert_eq!(row([Right(2), Left(3)], ["12345", "long"]), "12345 lo~\n");
        let coloured = styled_row([Left(3), Left(1)], ["a", "b"], [Some(1), None]);
        assert_eq!(coloured, "\x1b[1ma\x1b[0m   b\n");
    }

    #[test]
    fn wrapping_goes_by_width_too() {
        assert_eq!(wrap("张伟 张伟 ab", 9), "张伟 张伟\n  ab\n");
    }
}
