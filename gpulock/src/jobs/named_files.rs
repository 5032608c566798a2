//! The files that a job's command names. They are not copied, so a task says when one has changed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::jobs::{MAX_NAMED_FILES, NamedFile};
use common::text::escape;

/// So many different words are tried as paths, of at most so many bytes.
const MAX_WORDS: usize = 500;
const MAX_PATH: usize = 512;
/// A file of up to so many bytes is known by its contents, and a larger one by its size and its time.
const SMALL: u64 = 1 << 20;

fn stamp(path: &Path) -> Option<u32> {
    let file = fs::metadata(path).ok().filter(|it| it.is_file())?;
    Some(match file.len() {
        0 => 0,
        1..=SMALL => crc32fast::hash(&fs::read(path).ok()?),
        size => {
            crc32fast::hash(format!("{size} {} {}", file.mtime(), file.mtime_nsec()).as_bytes())
        }
    })
}

/// Returns what a shell could take for paths, other than those that it would write to.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(|line| line.split('>').enumerate()).flat_map(|(at, part)| {
        let words = part.split(|c: char| c.is_whitespace() || "'\"`=,;|&()<".contains(c));
        words.filter(|word| !word.is_empty()).skip(usize::from(at > 0))
    })
}

/// Looks through a command, and the script that it runs, for files that exist in or from a directory.
pub fn find(directory: &Path, command: &[OsString], script: &[u8]) -> Vec<NamedFile> {
    let (script, mut seen) = (String::from_utf8_lossy(script), BTreeSet::new());
    let command = || command.iter().filter_map(|word| word.to_str());
    let all = command().chain(command().flat_map(words)).chain(words(&script));
    let paths = all.map(|word| PathBuf::from_iter(directory.join(word).components()));
    let named = |path: PathBuf| {
        let text = path.to_str().filter(|it| it.len() <= MAX_PATH)?;
        let is_kernels =
            ["/proc/", "/sys/", "/dev/", "/run/"].iter().any(|it| text.starts_with(it));
        (!is_kernels).then_some(())?;
        Some(NamedFile { path: text.into(), stamp: stamp(&path)? })
    };
    let paths = paths.filter(|path| seen.insert(path.clone())).take(MAX_WORDS);
    paths.filter_map(named).take(MAX_NAMED_FILES).collect()
}

/// Returns a path as it is shown to someone who works in that directory.
pub fn shown(path: &str, directory: &str) -> String {
    let path = Path::new(path);
    escape(path.strip_prefix(directory).unwrap_or(path).as_os_str().as_encoded_bytes())
}

/// Returns a sentence for each file that is not as it was. Tasks that find the same version say the same.
pub fn changes(files: &[NamedFile], directory: &str) -> Vec<String> {
    let change = |file: &NamedFile| {
        let name = shown(&file.path, directory);
        match stamp(Path::new(&file.path)) {
            Some(stamp) if stamp == file.stamp => None,
            Some(stamp) => {
                Some(format!("{name} has changed since the submission (version {stamp:08x})."))
            }
            None => Some(format!("{name} has gone since the submission.")),
        }
    };
    files.iter().filter_map(change).collect()
}
