//! Sentences as lines of the screen.

use formats::table;
use ratatui::text::Line;

pub fn wrapped(
    text: &str,
    indent: usize,
    width: usize,
) -> impl Iterator<Item = Line<'static>> + use<> {
    let text = table::wrap(text, width.saturating_sub(indent).max(10));
    Vec::from_iter(
        text.lines().filter(|it| !it.is_empty()).map(|line| Line::from(" ".repeat(indent) + line)),
    )
    .into_iter()
}
