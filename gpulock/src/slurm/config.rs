//! Reading Slurm's configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// No real list of hosts or devices is longer, and no chain of includes is deeper.
const MAX_NAMES: usize = 100_000;
const MAX_DEPTH: usize = 8;

/// A line's values, by their keys in lower case.
pub type Line = BTreeMap<String, String>;

/// Returns the path of `slurm.conf`, beside which the other files lie.
pub fn main_file() -> PathBuf {
    env::var_os("SLURM_CONF").map_or_else(|| "/etc/slurm/slurm.conf".into(), PathBuf::from)
}

/// Reads one of Slurm's files, with those that it includes. One that is missing is empty.
pub fn read(path: &Path) -> Vec<Line> {
    read_within(path, 0)
}

fn read_within(path: &Path, depth: usize) -> Vec<Line> {
    let bytes = fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let text =
        Vec::from_iter(text.lines().map(|it| it.split('#').next().unwrap_or_default().trim()));
    let each = |line: &str| match line.split_once(char::is_whitespace) {
        Some((word, file)) if word.eq_ignore_ascii_case("include") && depth < MAX_DEPTH => {
            read_within(&path.with_file_name(file.trim()), depth + 1)
        }
        _ => vec![parse(line)],
    };
    text.join("\n").replace("\\\n", " ").lines().flat_map(each).collect()
}

fn parse(line: &str) -> Line {
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let pairs = line.split_whitespace().filter_map(|word| word.split_once('='));
    pairs.map(|(key, value)| (key.to_lowercase(), value.trim_matches('"').to_owned())).collect()
}

fn here<'a>(lines: &'a [Line], host: &'a str) -> impl DoubleEndedIterator<Item = &'a Line> {
    let short = host.split('.').next().unwrap_or(host);
    lines.iter().filter(move |line| {
        line.get("nodename").is_none_or(|it| expand(it).iter().any(|it| it == host || it == short))
    })
}

/// Returns the value that counts on this host for a key in lower case, in lower case.
pub fn setting(lines: &[Line], host: &str, key: &str) -> Option<String> {
    here(lines, host).filter_map(|line| line.get(key)).next_back().map(|it| it.to_lowercase())
}

/// Returns the device files of this host's GPUs, or `None` if Slurm takes all that it finds.
pub fn device_files(lines: &[Line], host: &str) -> Option<BTreeSet<String>> {
    let gpus = here(lines, host)
        .filter(|line| line.get("name").is_some_and(|name| name.eq_ignore_ascii_case("gpu")));
    let files: BTreeSet<String> =
        gpus.filter_map(|line| line.get("file")).flat_map(|it| expand(it)).collect();
    let detects = setting(lines, host, "autodetect").is_some_and(|it| it != "off");
    (!files.is_empty() || !detects).then_some(files)
}

/// Writes out a list such as `gpu[01-03,7],login`.
fn expand(list: &str) -> Vec<String> {
    let mut is_inside = false;
    let names = list.split(|c| {
        is_inside = (is_inside || c == '[') && c != ']';
        c == ',' && !is_inside
    });
    let each = |name: &str| -> Vec<String> {
        let Some((before, (ranges, after))) =
            name.split_once('[').and_then(|(a, b)| Some((a, b.split_once(']')?)))
        else {
            return vec![name.into()];
        };
        let numbers = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (width, span) =
                (first.len(), first.parse::<u64>().unwrap_or(1)..=last.parse().unwrap_or(0));
            span.map(move |number| format!("{before}{number:0width$}{after}"))
        };
        ranges.split(',').flat_map(numbers).take(MAX_NAMES).collect()
    };
    names.flat_map(each).take(MAX_NAMES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(text: &str) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let files = device_files(&read(file.path()), "gpu02.lab")?;
        Some(Vec::from_iter(files).join(" ").replace("/dev/nvidia", ""))
    }

    #[test]
    fn only_this_hosts_gpus_count_however_they_are_written() {
        let text = "# Name=gpu File=/dev/nvidia9\r\n\
                    NodeName=login,gpu[01-03] name = gpu Type=a100 \\\r\n  File=/dev/nvidia[0-1,4]\r\n\
                    NodeName=gpu[2,04] Name=gpu File=/dev/nvidia5\n\
                    Name=mps File=/dev/nvidia6\n\
                    Name=GPU File=\"/dev/nvidia7\" # the last";
        assert_eq!(files(text).as_deref(), Some("0 1 4 7"));
    }

    #[test]
    fn detection_without_a_list_takes_every_board() {
        assert_eq!(files("AutoDetect=nvml"), None);
        assert_eq!(files("AutoDetect=nvml\nNodeName=gpu02 AutoDetect=off").as_deref(), Some(""));
        assert_eq!(files("AutoDetect=nvml\nName=gpu File=/dev/nvidia3").as_deref(), Some("3"));
    }
}
