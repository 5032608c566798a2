//! The values of Slurm's options.

use std::str::FromStr;

use common::jobs::{Dependency, IdError, Mail};
use common::text::quote;
use common::{duration, size};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("{} is not {}", quote(.0), .1)]
    Malformed(String, &'static str),
    #[error("{0}")]
    Impossible(&'static str),
    #[error(transparent)]
    Id(#[from] IdError),
}

/// Reads a time limit as whole minutes, to which Slurm rounds it up. It is `None` if there is to be no limit.
pub fn minutes(text: &str) -> Result<Option<u64>, ValueError> {
    let text = text.trim();
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let seconds = match text.split_once(':').map(|(first, rest)| (number(first), number(rest))) {
        _ if ["-1", "infinite", "unlimited"].iter().any(|it| text.eq_ignore_ascii_case(it)) => {
            Some(0)
        }
        Some((Some(minutes), Some(seconds))) => Some(minutes * 60 + seconds),
        _ => (number(text).map(|minutes| minutes * 60))
            .or_else(|| duration::parse(text).ok().map(|time| time.as_secs())),
    };
    let bad = || ValueError::Malformed(text.into(), "a time such as 90, 2:00:00 or 1-12:00:00");
    Ok(Some(seconds.ok_or_else(bad)?.div_ceil(60)).filter(|minutes| *minutes > 0))
}

/// Reads a size of memory as MiB, which is also what a bare number means.
pub fn mebibytes(text: &str) -> Result<u64, ValueError> {
    let kibibytes = text.trim().trim_end_matches(['b', 'B']).strip_suffix(['k', 'K']);
    let size = match kibibytes {
        Some(number) => number.parse::<u64>().ok().map(|it| it.div_ceil(1024)),
        None => text.trim().parse().ok().or_else(|| size::parse_mib(text).ok()),
    };
    size.ok_or_else(|| ValueError::Malformed(text.into(), "a size such as 32G or 4000"))
}

/// Refuses a number of nodes, such as `2` or `1-4`, that one server is too few for.
pub fn one_node(text: &str) -> Result<u32, ValueError> {
    match text.split(['-', ',']).next().unwrap_or_default().trim().parse() {
        Ok(1) => Ok(1),
        Ok(2..) => Err(ValueError::Impossible("a job runs on this one server, so write 1")),
        _ => Err(ValueError::Malformed(text.into(), "a number of nodes")),
    }
}

/// So many boards, as in `2` or `a100:2`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpus {
    pub model: Option<String>,
    pub count: u32,
}

impl FromStr for Gpus {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Gpus, ValueError> {
        let bad = || ValueError::Malformed(text.into(), "a number of boards, such as 2 or a100:2");
        let is_count = |word: &str| word.chars().all(|c| c.is_ascii_digit());
        let (model, count) = match text.trim().split_once(':') {
            Some((model, count)) => (Some(model), count),
            None if is_count(text.trim()) => (None, text.trim()),
            None => (Some(text.trim()), "1"),
        };
        match count.parse().map_err(|_| bad())? {
            0 => Err(ValueError::Impossible("every job has a board; run one without directly")),
            count => Ok(Gpus { model: model.map(String::from), count }),
        }
    }
}

/// Reads `gpu`, `gpu:2` or `gpu:a100:2`.
pub fn gres(text: &str) -> Result<Gpus, ValueError> {
    let lower = text.trim().to_ascii_lowercase();
    match lower.strip_prefix("gpu") {
        Some("") => "1".parse(),
        Some(rest) if rest.starts_with(':') && !rest.contains(',') => rest[1..].parse(),
        _ => Err(ValueError::Impossible(
            "the only resource is gpu[:MODEL]:N, once. '--gpu-memory SIZE' asks for part of a board",
        )),
    }
}

/// The value of `--dependency`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Dependencies {
    pub jobs: Vec<Dependency>,
    /// It waits for its user's other jobs of the same name.
    pub singleton: bool,
}

impl FromStr for Dependencies {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Dependencies, ValueError> {
        let mut all = Dependencies::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (kind, ids) = part.split_once(':').unwrap_or(("afterany", part));
            let (needs_success, needs_failure) = match kind.to_ascii_lowercase().as_str() {
                _ if part.eq_ignore_ascii_case("singleton") => {
                    all.singleton = true;
                    continue;
                }
                "afterok" if !part.contains('?') => (true, false),
                "afterany" if !part.contains('?') => (false, false),
                "afternotok" if !part.contains('?') => (false, true),
                _ => {
                    return Err(ValueError::Impossible(
                        "the kinds are afterok, afterany, afternotok and singleton, joined by commas",
                    ));
                }
            };
            for id in ids.split(':') {
                let on = id.trim_end_matches("_*").parse()?;
                all.jobs.push(Dependency { on, needs_success, needs_failure });
            }
        }
        Ok(all)
    }
}

/// Reads `--mail-type`. The address is left out.
pub fn mail_types(text: &str) -> Result<Mail, ValueError> {
    let mut mail = Mail::default();
    for word in text.split(',').map(|word| word.trim().to_ascii_uppercase()) {
        match word.as_str() {
            "BEGIN" => mail.begin = true,
            "END" => mail.end = true,
            "FAIL" | "TIME_LIMIT" | "INVALID_DEPEND" => mail.fail = true,
            "ALL" => (mail.begin, mail.end) = (true, true),
            "NONE" | "REQUEUE" | "STAGE_OUT" | "ARRAY_TASKS" => {}
            other if other.starts_with("TIME_LIMIT_") => {}
            _ => return Err(ValueError::Malformed(word, "one of BEGIN, END, FAIL, ALL and NONE")),
        }
    }
    Ok(mail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_have_slurms_units() {
        let times = ["90", "89:01", "1:30:00", "0-1:30", "0-1:29:30", "90m"].map(minutes);
        assert!(times.iter().all(|time| *time == Ok(Some(90))), "{times:?}");
        assert_eq!(["2-0", "0", "UNLIMITED"].map(minutes), [Ok(Some(2880)), Ok(None), Ok(None)]);
        assert!(["", "1:2:3:4", "1-", "-5", "$TIME"].iter().all(|it| minutes(it).is_err()));
        assert!(["2048", "2G", "2gb", "2097152K"].iter().all(|it| mebibytes(it) == Ok(2048)));
    }

    #[test]
    fn boards_have_a_count_and_may_have_a_model() {
        let read = |text| gres(text).ok().map(|it| (it.model.unwrap_or_default(), it.count));
        assert_eq!(
            ["gpu", "gpu:2", "gpu:a100", "GPU:2080:4"].map(read),
            [("", 1), ("", 2), ("a100", 1), ("2080", 4)].map(|it| Some((it.0.into(), it.1)))
        );
        assert_eq!(
            ["gpu:0", "gpu:", "gpus:2", "mps:50", "gpu:1,tmp:5"].map(read),
            [const { None }; 5]
        );
    }
}
