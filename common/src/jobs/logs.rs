//! The names of tasks' logs.

use super::TaskId;

/// A part of a log's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece<'a> {
    /// This has no percent sign, or else is one.
    Text(&'a str),
    /// As in `%4j`, which is the text. A number is filled up with zeros to that width.
    Pattern { letter: char, width: usize, text: &'a str },
}

/// Slurm pads no number further.
const MAX_WIDTH: usize = 10;

pub fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let Some(after) = rest.strip_prefix('%') else {
            let (text, more) = rest.split_at(rest.find('%').unwrap_or(rest.len()));
            rest = more;
            return (!text.is_empty()).then_some(Piece::Text(text));
        };
        let digits = after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len());
        let Some(letter) = after[digits..].chars().next().filter(char::is_ascii_alphabetic) else {
            rest = after.strip_prefix('%').unwrap_or(after);
            return Some(Piece::Text("%"));
        };
        let (text, more) = rest.split_at(digits + 2);
        rest = more;
        let width = after[..digits].parse().map_or(0, |it: usize| it.min(MAX_WIDTH));
        Some(Piece::Pattern { letter, width, text })
    })
}

/// Fills in a log's path: `%j` is the task's whole id, `%J` its [number](TaskId::number), `%A` the job's id,
/// `%a` the index and `%%` a percent sign. Any other sign stands for itself.
pub fn log_path(pattern: &str, id: TaskId) -> String {
    let fill = |piece| match piece {
        Piece::Pattern { letter: 'j', width, .. } => format!("{:0>width$}", id.to_string()),
        Piece::Pattern { letter: 'J', width, .. } => format!("{:0width$}", id.number()),
        Piece::Pattern { letter: 'A', width, .. } => format!("{:0width$}", id.job),
        Piece::Pattern { letter: 'a', width, .. } => {
            id.index.map(|index| format!("{index:0width$}")).unwrap_or_default()
        }
        Piece::Text(text) | Piece::Pattern { text, .. } => text.into(),
    };
    pieces(pattern).map(fill).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logs_patterns_are_filled_in_and_a_doubled_sign_is_text() {
        let id = TaskId { job: 12, index: Some(7) };
        assert_eq!(log_path("/50%%a/%j %A_%a 9%.out", id), "/50%a/12.7 12_7 9%.out");
        assert_eq!(log_path("%4A_%3a %J %q %2 é%", id), "0012_007 120000007 %q %2 é%");
    }
}
