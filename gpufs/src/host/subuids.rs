//! Subordinate uids. A user has 65,536 of them, and must not have each quota that many times.

use std::fs;
use std::ops::Range;

use common::Uid;
use parking_lot::RwLock;

static RANGES: RwLock<Vec<Range<u64>>> = RwLock::new(Vec::new());

pub fn reload() {
    *RANGES.write() = parse(&fs::read_to_string("/etc/subuid").unwrap_or_default());
}

/// Returns the uid under which this one is counted: the first of its range, if it is in one.
pub fn counted_as(uid: Uid) -> Uid {
    first_of_range(uid).unwrap_or(uid)
}

pub fn is_subordinate(uid: Uid) -> bool {
    first_of_range(uid).is_some()
}

fn first_of_range(uid: Uid) -> Option<Uid> {
    let ranges = RANGES.read();
    let before = ranges[..ranges.partition_point(|range| range.start <= uid.into())].last();
    before.filter(|range| range.contains(&uid.into())).map(|range| range.start as Uid)
}

fn parse(text: &str) -> Vec<Range<u64>> {
    let range = |line: &str| {
        let mut numbers = line.split(':').skip(1).map(|field| field.trim().parse::<Uid>().ok());
        let (first, count) = (u64::from(numbers.next()??), u64::from(numbers.next()??));
        // Root has no quota, so no range may be counted as root.
        (first > 0).then_some(first..first + count)
    };
    let mut ranges: Vec<_> = text.lines().filter_map(range).collect();
    ranges.sort_by_key(|range| range.start);
    ranges
}
