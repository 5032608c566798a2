//! Shares: how much of a board a hold has, and what several holds of one user add up to.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::{HoldId, Session, Tick};

/// Each share takes this many MiB more than was asked for. A process needs them for its CUDA context,
/// before it has allocated anything.
pub const CONTEXT: u64 = 640;

/// A board's memory in MiB.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub total: u64,
    /// The driver keeps this much of the total for itself.
    pub reserved: u64,
}

impl Memory {
    pub(crate) fn capacity(self) -> u64 {
        self.total.saturating_sub(self.reserved)
    }

    pub(crate) fn largest_share(self) -> u64 {
        self.capacity().saturating_sub(CONTEXT)
    }
}

/// How much of a board is held. Sizes are ordered from the smallest.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    Mebibytes(u64),
    #[default]
    Whole,
}

impl Size {
    pub fn of(share: Option<u64>) -> Size {
        share.map_or(Size::Whole, Size::Mebibytes)
    }

    /// Returns the MiB, unless this is the whole board.
    pub fn share(self) -> Option<u64> {
        if let Size::Mebibytes(size) = self { Some(size) } else { None }
    }

    pub(crate) fn is_whole(&self) -> bool {
        *self == Size::Whole
    }
}

/// Names one of a user's shares on a board. Several holds can lie in one share, which is then as large as
/// the largest of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShareId {
    /// A user's logins on a board have one share between them.
    Logins,
    /// This hold has begun it.
    Hold(HoldId),
}

impl ShareId {
    /// This stands for a share of its own, whose hold has yet to be given an id.
    pub(crate) const NEW: ShareId = ShareId::Hold(HoldId::LAST);
}

/// What one hold keeps of its board, or kept before it ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub share: ShareId,
    pub size: Size,
    /// This is the token of its job, if that is preemptible.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preemptible: Option<u64>,
}

impl Part {
    pub(crate) fn of_size(size: Size) -> Part {
        Part { share: ShareId::Logins, size, preemptible: None }
    }
}

/// The part of a hold that has ended. It is kept while its session has processes that work or, if it had
/// no session, until a sample shows that its user can do without it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndedPart {
    pub session: Option<Session>,
    pub part: Part,
    pub since: Tick,
}

/// What the shares among some parts add up to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Shares {
    pub mebibytes: u64,
    pub count: u64,
}

impl Shares {
    /// Returns the MiB that they take of a board, which is also what their user may use there.
    pub fn footprint(self) -> u64 {
        self.mebibytes.saturating_add(self.count * CONTEXT)
    }
}

/// Returns the MiB of each share that these parts lie in.
pub(crate) fn share_sizes(parts: impl IntoIterator<Item = Part>) -> BTreeMap<ShareId, u64> {
    let mut sizes = BTreeMap::<ShareId, u64>::new();
    for (id, size) in parts.into_iter().filter_map(|it| Some((it.share, it.size.share()?))) {
        sizes.entry(id).and_modify(|most| *most = size.max(*most)).or_insert(size);
    }
    sizes
}

impl FromIterator<Part> for Shares {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Shares {
        let sizes = share_sizes(parts);
        let mebibytes = sizes.values().copied().fold(0, u64::saturating_add);
        Shares { mebibytes, count: sizes.len() as u64 }
    }
}

/// A number of boards that need not be whole, as limits, the order and the accounts count them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fraction(u64);

impl Fraction {
    pub const NONE: Fraction = Fraction(0);
    pub const ONE: Fraction = Fraction(1 << 20);

    /// This rounds down, so that shares which fill a board count as no more than one.
    pub fn of(size: u64, total: u64) -> Fraction {
        Fraction((size.min(total) * Fraction::ONE.0).checked_div(total).unwrap_or(0).max(1))
    }

    pub(crate) fn times(self, count: usize) -> Fraction {
        Fraction(self.0 * count as u64)
    }

    pub(crate) fn checked_sub(self, other: Fraction) -> Option<Fraction> {
        self.0.checked_sub(other.0).map(Fraction)
    }

    pub(crate) fn saturating_sub(self, other: Fraction) -> Fraction {
        self.checked_sub(other).unwrap_or_default()
    }

    /// Returns how many times `each` fits into this.
    pub(crate) fn holds(self, each: Fraction) -> usize {
        (self.0 / each.0.max(1)) as usize
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / Fraction::ONE.0 as f64
    }
}

impl Add for Fraction {
    type Output = Fraction;

    fn add(self, other: Fraction) -> Fraction {
        Fraction(self.0 + other.0)
    }
}

impl Sum for Fraction {
    fn sum<I: Iterator<Item = Fraction>>(all: I) -> Fraction {
        all.fold(Fraction::NONE, Add::add)
    }
}
