//! Splitting a line of sh, csh or fish into its commands.

/// Returns the words of each command on the line, and whether the command may never run because it
/// stands in a function or under a condition. An alias has no commands.
pub fn commands(line: &str) -> Vec<(Vec<String>, bool)> {
    if line.trim_start().starts_with("alias ") {
        return Vec::new();
    }
    let mut found = Vec::new();
    for (position, command) in split(line).into_iter().enumerate() {
        let words = shlex::split(command).unwrap_or_default();
        let is_pattern = |word: &String| word.ends_with(')') && !word.contains('=');
        let start = words.iter().position(is_pattern).filter(|at| *at == 0 || words[0] == "case");
        let is_glue = |word: &String| ["then", "else", "do", "{", "and", "or"].contains(&&**word);
        let rest = words.into_iter().skip(start.map_or(0, |at| at + 1)).skip_while(is_glue);
        let conditional = position > 0 || start.is_some() || line.starts_with(char::is_whitespace);
        found.push((rest.collect(), conditional));
    }
    found
}

/// Splits the line at each `;`, `&` and `|` outside quotes, and drops its comment.
fn split(line: &str) -> Vec<&str> {
    let (mut parts, mut start, mut end) = (Vec::new(), 0, line.len());
    let (mut quote, mut escaped) = (None, false);
    for (at, character) in line.char_indices() {
        match (quote, character) {
            _ if escaped => escaped = false,
            (None | Some('"'), '\\') => escaped = true,
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None, ';' | '&' | '|') => {
                parts.push(&line[start..at]);
                start = at + 1;
            }
            (None, '#') if at == start || line[..at].ends_with(char::is_whitespace) => {
                end = at;
                break;
            }
            _ => {}
        }
    }
    parts.push(&line[start..end]);
    parts
}
