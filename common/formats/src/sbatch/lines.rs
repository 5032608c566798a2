//! The `#SBATCH` lines of a script.

use common::text::quote;

use super::{Given, OptionError, Tool};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Directive {
    pub line: usize,
    pub option: Given,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LineError {
    #[error("line {0}: {1}")]
    Option(usize, OptionError),
    #[error("line {0}: {word} is no option. A value with spaces needs quotes", word = quote(.1))]
    Stray(usize, String),
    #[error("line {0}: a quote is not closed")]
    OpenQuote(usize),
    #[error("line {0}: it is not UTF-8 text")]
    NotText(usize),
}

/// Returns the options on the lines that begin with `#SBATCH`, up to the script's first command. That is `None` if
/// there is no such line.
pub fn directives(script: &[u8]) -> Result<Option<Vec<Directive>>, LineError> {
    let is_comment = |line: &[u8]| matches!(line.trim_ascii_start().first(), None | Some(b'#'));
    let head = (1..).zip(script.split(|byte| *byte == b'\n')).take_while(|it| is_comment(it.1));
    let mut all = None;
    for (line, text) in head.filter_map(|(line, text)| Some((line, text.strip_prefix(b"#SBATCH")?)))
    {
        let words = words(text).ok_or(LineError::OpenQuote(line))?;
        let words: Vec<String> = (words.into_iter().map(String::from_utf8))
            .collect::<Result<_, _>>()
            .map_err(|_| LineError::NotText(line))?;
        let (options, taken) =
            super::parse(Tool::Sbatch, &words).map_err(|why| LineError::Option(line, why))?;
        if let Some(word) = words.get(taken) {
            return Err(LineError::Stray(line, word.clone()));
        }
        let options = options.into_iter().map(|option| Directive { line, option });
        all.get_or_insert_with(Vec::new).extend(options);
    }
    Ok(all)
}

/// Quotes keep spaces, a backslash keeps the next character, and a `#` anywhere else ends the line. Nothing is
/// expanded.
fn words(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut all, mut word, mut open, mut bytes) = (Vec::new(), None, None, line.iter().copied());
    while let Some(byte) = bytes.next() {
        match (byte, open) {
            (b'#', None) => break,
            (_, None) if byte.is_ascii_whitespace() => all.extend(word.take()),
            // Web pages have no-break spaces.
            (0xc2, None) if bytes.clone().next() == Some(0xa0) => {
                bytes.next();
                all.extend(word.take());
            }
            (b'\\', _) => word.get_or_insert_with(Vec::new).extend(bytes.next()),
            (b'"' | b'\'', None) => (word, open) = (word.or(Some(Vec::new())), Some(byte)),
            _ if open == Some(byte) => open = None,
            _ => word.get_or_insert_with(Vec::new).push(byte),
        }
    }
    all.extend(word);
    open.is_none().then_some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(script: &[u8]) -> Result<String, String> {
        let show = |Directive { line, option }| {
            format!("{line}:{}={};", option.name, option.value.unwrap_or_default())
        };
        let all = directives(script).map_err(|why| why.to_string())?;
        Ok(all.into_iter().flatten().map(show).collect())
    }

    #[test]
    fn lines_count_from_the_first_column_until_the_first_command() {
        let script = b"#!/bin/sh\n#SBATCH -J 'my name' -t5 # caf\xe9\r\n\n ##SBATCH -N 2\n  #SBATCH -N 3\n\
            #SBATCH-e err#or\n#SBATCH\t--job-na=\"a#b\" --exclusive -o $HOME/x\ntrain\n#SBATCH -N 4\n";
        assert_eq!(
            read(script).unwrap(),
            "2:job-name=my name;2:time=5;6:error=err;7:job-name=a#b;7:exclusive=;7:output=$HOME/x;"
        );
        assert_eq!(read("#SBATCH\u{a0}-J\u{a0}£".as_bytes()).unwrap(), "1:job-name=£;");
        assert_eq!(directives(b"#!/bin/sh\n# SBATCH -N 1\ntrain"), Ok(None));
    }

    #[test]
    fn a_bad_line_is_named() {
        for (line, why) in [
            ("-J my name", "line 2: \"name\" is no option"),
            ("-J 'open", "line 2: a quote is not closed"),
            ("--time", "line 2: --time needs a value"),
            ("--ntasks-per=2", "line 2: \"--ntasks-per\" could be any of --ntasks-per-core"),
            ("--gpu-count=2", "line 2: Slurm has no option \"--gpu-count\""),
            ("–time=5", "line 2: \"–time=5\" is no option"),
            ("--hold=1", "line 2: --hold takes no value"),
        ] {
            let error = read(format!("#!/bin/sh\n#SBATCH {line}\n").as_bytes()).unwrap_err();
            assert!(error.starts_with(why), "{error}");
        }
    }
}
