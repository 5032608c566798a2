//! Jobs' ids and arrays' ranges, as they are typed. They are text in the JSON too.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::MAX_TASKS;
use crate::text::quote;

/// Submitted jobs and those of `gpulock run` are numbered in one series.
pub type JobId = u64;

/// A job, as in `12`, or one task of an array, as in `12.7`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TaskId {
    pub job: JobId,
    pub index: Option<u32>,
}

/// A whole job, or those of an array's tasks that lie in a range, as in `12.30-60`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Selection {
    pub job: JobId,
    pub range: Option<(u32, u32)>,
}

/// Ids between commas, as in `11,12.7`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selections(Vec<Selection>);

/// The indexes of an array, as in `1-200%4` or `0,10-90:20`. There are at most [`MAX_TASKS`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Array {
    /// Each has its first index, its last and its step.
    ranges: Vec<(u32, u32, u32)>,
    /// No more than this many tasks run at a time.
    pub at_once: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum IdError {
    #[error("{} is not a job's id, such as 12, 12.7 or 12.30-60", quote(.0))]
    NotAnId(String),
    #[error("{} is not a range of indexes, such as 1-200, 1-200%4, 0-90:10 or 1,4,7", quote(.0))]
    NotARange(String),
    #[error(
        "{1} could be a job or a task of job {0}. Write {0}.{1} for the task, or name the job first"
    )]
    Ambiguous(JobId, JobId),
    #[error("the range {0}-{1} runs backwards")]
    Backwards(u32, u32),
    #[error("an array may have {MAX_TASKS} tasks at most")]
    TooMany,
}

/// Reads `7` or `30-60`. `bad` is the error for anything else.
fn range(text: &str, bad: impl Fn() -> IdError) -> Result<(u32, u32), IdError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok((first, last)),
        (Ok(first), Ok(last)) => Err(IdError::Backwards(first, last)),
        _ => Err(bad()),
    }
}

fn show_range((first, last): (u32, u32)) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

impl Selection {
    pub fn whole(job: JobId) -> Selection {
        Selection { job, range: None }
    }

    pub fn includes(self, task: TaskId) -> bool {
        task.job == self.job && self.indexes().contains(&task.index.unwrap_or(0))
    }

    pub fn indexes(self) -> RangeInclusive<u32> {
        self.range.map_or(0..=u32::MAX, |(first, last)| first..=last)
    }
}

impl TaskId {
    /// Returns a number that no other task has, as Slurm's ids are. Its arrays' indexes have seven digits.
    pub fn number(self) -> u64 {
        self.index.map_or(self.job, |index| self.job.wrapping_mul(10_000_000) + u64::from(index))
    }
}

impl From<TaskId> for Selection {
    fn from(TaskId { job, index }: TaskId) -> Self {
        Selection { job, range: index.map(|index| (index, index)) }
    }
}

impl FromStr for Selection {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let bad = || IdError::NotAnId(text.into());
        // Slurm writes a task as `12_7`.
        let (job, tasks) =
            text.split_once(['.', '_']).map_or((text, None), |(job, tasks)| (job, Some(tasks)));
        // SQLite's integers are signed.
        let job =
            job.trim().parse::<i64>().ok().and_then(|it| it.try_into().ok()).ok_or_else(bad)?;
        Ok(Selection { job, range: tasks.map(|tasks| range(tasks, bad)).transpose()? })
    }
}

impl FromStr for Selections {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let ids: Vec<Selection> = text.split(',').map(str::parse).collect::<Result<_, _>>()?;
        match ids.windows(2).find(|pair| pair[0].range.is_some() && pair[1].range.is_none()) {
            Some(pair) => Err(IdError::Ambiguous(pair[0].job, pair[1].job)),
            None => Ok(Selections(ids)),
        }
    }
}

impl Selections {
    pub fn flatten(lists: Vec<Selections>) -> Vec<Selection> {
        lists.into_iter().flat_map(|list| list.0).collect()
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.range {
            Some(range) => write!(f, "{}.{}", self.job, show_range(range)),
            None => self.job.fmt(f),
        }
    }
}

impl FromStr for TaskId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        match text.parse()? {
            Selection { range: Some((first, last)), .. } if first != last => {
                Err(IdError::NotAnId(text.into()))
            }
            Selection { job, range } => Ok(TaskId { job, index: range.map(|(first, _)| first) }),
        }
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Selection::from(*self).fmt(f)
    }
}

impl Array {
    /// Returns the number of tasks, were no index given twice.
    pub fn most_tasks(&self) -> u64 {
        self.ranges.iter().map(|(first, last, step)| u64::from((last - first) / step) + 1).sum()
    }

    /// Returns the first index, the last, and the step, which is 1 for a list.
    pub fn outline(&self) -> (u32, u32, u32) {
        let ends = self.ranges.iter().map(|(first, last, step)| last - (last - first) % step);
        let first = self.ranges.iter().map(|range| range.0).min().unwrap_or(0);
        (first, ends.max().unwrap_or(0), if let [range] = self.ranges[..] { range.2 } else { 1 })
    }

    pub fn indexes(&self) -> BTreeSet<u32> {
        let each = |&(first, last, step): &(u32, u32, u32)| (first..=last).step_by(step as usize);
        self.ranges.iter().flat_map(each).collect()
    }
}

impl FromStr for Array {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let bad = || IdError::NotARange(text.into());
        let with_number = |part: &'_ str, sign| match part.split_once(sign) {
            Some((before, number)) => {
                let number = number.trim().parse().ok().filter(|it: &u32| *it > 0);
                Ok((before.to_owned(), Some(number.ok_or_else(bad)?)))
            }
            None => Ok((part.to_owned(), None)),
        };
        let (list, at_once) = with_number(text, '%')?;
        let read = |part| {
            let (span, step) = with_number(part, ':')?;
            range(&span, bad).map(|(first, last)| (first, last, step.unwrap_or(1)))
        };
        let array = Array { ranges: list.split(',').map(read).collect::<Result<_, _>>()?, at_once };
        if array.most_tasks() > MAX_TASKS as u64 { Err(IdError::TooMany) } else { Ok(array) }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = |&(first, last, step): &(u32, u32, u32)| match step {
            1 => show_range((first, last)),
            _ => format!("{first}-{last}:{step}"),
        };
        f.write_str(&self.ranges.iter().map(each).collect::<Vec<_>>().join(","))?;
        self.at_once.map_or(Ok(()), |most| write!(f, "%{most}"))
    }
}

macro_rules! as_text {
    ($($kind:ty),*) => {$(
        impl From<$kind> for String {
            fn from(value: $kind) -> String {
                value.to_string()
            }
        }

        impl TryFrom<String> for $kind {
            type Error = IdError;

            fn try_from(text: String) -> Result<Self, IdError> {
                text.parse()
            }
        }
    )*};
}
as_text!(TaskId, Selection, Array);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_read_as_typed_and_written_in_one_way() {
        let shown = |text: &str| text.parse::<Selection>().map(|it| it.to_string());
        for (typed, clean) in [(" 12\r", "12"), ("12_7", "12.7"), ("12.30 - 60", "12.30-60")] {
            assert_eq!(shown(typed).as_deref(), Ok(clean));
        }
        for bad in ["", "-1", "12.", "12.x", "train", "12.1.2", "9223372036854775808"] {
            assert_eq!(shown(bad), Err(IdError::NotAnId(bad.into())));
        }
        assert_eq!(shown("12.60-30"), Err(IdError::Backwards(60, 30)));
    }

    #[test]
    fn an_array_has_each_index_once_and_a_huge_one_is_refused_uncounted() {
        let array: Array = "7, 0-20:10 ,7-8 %2".parse().unwrap();
        assert_eq!(Vec::from_iter(array.indexes()), [0, 7, 8, 10, 20]);
        assert_eq!((array.at_once, array.to_string().as_str()), (Some(2), "7,0-20:10,7-8%2"));
        assert_eq!("1-100000".parse::<Array>().unwrap().indexes().len(), MAX_TASKS);
        assert_eq!("0-4294967295".parse::<Array>(), Err(IdError::TooMany));
        for bad in ["", "1-", "1..5", "1-5%0", "1-5:0", "1,,2", "a-z", "%4"] {
            assert_eq!(bad.parse::<Array>(), Err(IdError::NotARange(bad.into())));
        }
    }
}
