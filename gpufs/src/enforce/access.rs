//! The filter's map: who may open which node, and whose containers are in which cgroup.
//!
//! It is a trie, in which the longest matching prefix of a key counts. So a few entries cover all of a
//! user's 65,536 subordinate uids.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use common::Uid;
use ledger::Node;

use super::NAME;
use super::bpf::{Key, Map};
use crate::host::subuids;

/// The size of the map. 248 boards of 7 instances, each with 3 nodes and an owner with a range of
/// subordinate uids, take under 100,000 entries.
const MAX_ENTRIES: u32 = 1 << 17;
/// A key's first word says how many bits of the other three count.
pub(super) const KEY_BITS: u32 = 96;
/// The key of a cgroup has this in place of a node's major number, and then the cgroup's id.
pub(super) const CGROUP_TAG: u32 = u32::MAX;

pub struct Access {
    map: Arc<Map>,
    allowed: Vec<(Node, Uid)>,
    /// These are the ids of the cgroups that have each maker's containers.
    slices: Vec<(u64, Uid)>,
    entries: BTreeMap<Key, Uid>,
}

/// An [`Access`] as the program refers to it.
pub struct AccessMap(pub(super) Arc<Map>);

impl Access {
    pub fn new() -> io::Result<Self> {
        let (allowed, slices, entries) = Default::default();
        Ok(Access { map: Arc::new(Map::new(NAME, MAX_ENTRIES)?), allowed, slices, entries })
    }

    pub fn map(&self) -> AccessMap {
        AccessMap(Arc::clone(&self.map))
    }

    pub fn set(&mut self, allowed: impl Iterator<Item = (Node, Uid)>) -> io::Result<()> {
        let allowed = Vec::from_iter(allowed);
        if std::mem::replace(&mut self.allowed, allowed) == self.allowed {
            Ok(())
        } else {
            self.write()
        }
    }

    /// This also takes in a change of the subordinate uids, and makes up for a write that has failed.
    pub fn set_slices(&mut self, slices: Vec<(u64, Uid)>) -> io::Result<()> {
        self.slices = slices;
        self.write()
    }

    /// It takes away before it gives, so that no node is open to two owners in between.
    fn write(&mut self) -> io::Result<()> {
        let of_node = |(node, user): (Node, Uid)| {
            let blocks = subuids::ranges_of(user).into_iter().flat_map(blocks).chain([(user, 0)]);
            blocks.map(move |(first, free)| {
                ([KEY_BITS - free, node.major, node.minor, first.to_be()], user)
            })
        };
        let of_slice = |(id, maker): (u64, Uid)| {
            let [a, b, c, d, e, f, g, h] = id.to_ne_bytes();
            (
                [
                    KEY_BITS,
                    CGROUP_TAG,
                    u32::from_ne_bytes([a, b, c, d]),
                    u32::from_ne_bytes([e, f, g, h]),
                ],
                maker,
            )
        };
        let nodes = self.allowed.iter().copied().flat_map(of_node);
        let wanted = BTreeMap::from_iter(nodes.chain(self.slices.iter().copied().map(of_slice)));
        for key in
            Vec::from_iter(self.entries.keys().copied().filter(|it| !wanted.contains_key(it)))
        {
            self.map.remove(&key)?;
            self.entries.remove(&key);
        }
        for (key, user) in wanted {
            if self.entries.get(&key) != Some(&user) {
                self.map.insert(&key, user)?;
                self.entries.insert(key, user);
            }
        }
        Ok(())
    }
}

/// Splits a range into aligned blocks. Each is its first uid, and how many low bits vary within it.
fn blocks(mut uids: Range<u64>) -> impl Iterator<Item = (Uid, u32)> {
    std::iter::from_fn(move || {
        let (first, free) = (uids.start, uids.end.checked_sub(uids.start)?.checked_ilog2()?);
        let free = free.min(first.trailing_zeros());
        uids.start += 1 << free;
        Some((first as Uid, free))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aligned_blocks_cover_a_range_exactly() {
        for uids in [100_000..165_536, 165_536..231_072, 7..8, 9..9, 1..70_000] {
            let all = Vec::from_iter(blocks(uids.clone()));
            assert!(all.iter().all(|(first, free)| first % (1 << free) == 0) && all.len() <= 32);
            let covered = all.iter().flat_map(|(first, free)| *first..first + (1 << free));
            assert!(covered.map(u64::from).eq(uids));
        }
    }
}
