//! The files that the kernel knows of, and those that are open.
//!
//! Every lookup of a file makes a new node. With one node a file, `sendfile` would serve one reader
//! another's text from the page cache, a size could not be right for two readers at once, and a
//! slow write would hold the inode's lock against all others.
//!
//! The kernel may keep only the node of a plain value, which stands for one text. Once the value has
//! changed, an open of it is answered with `ESTALE`, at which the kernel looks the name up again and
//! retries. So a value costs no lookup while it stays the same, and is never out of date.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use common::Uid;
use ledger::Tick;

use crate::api::files::{FileAt, Handle, Snapshot, SnapshotCache};
use crate::engine::Engine;
use crate::host::clock;
use crate::throttle::{MAX_TEXT, Permit, Quota};

/// Node ids below this are the numbers of directories and links.
const FIRST_NODE: u64 = 1 << 48;
/// A lookup's snapshot serves an open that follows at once, not one through an old `O_PATH`.
const FRESH: Duration = Duration::from_secs(1);

/// An open that has not been retried within this time never will be.
const RETRY: Duration = Duration::from_secs(600);

pub struct Node {
    pub at: FileAt,
    looked_up: (Tick, SystemTime),
    reader: Uid,
    size: u64,
    /// The snapshot is kept for the open that follows. It counts against a quota, because a user
    /// can keep any number of nodes.
    snapshot: Option<(Snapshot, Permit)>,
    open: Weak<Handle>,
}

#[derive(Default)]
pub struct Nodes {
    nodes: HashMap<u64, Node>,
    handles: HashMap<u64, Arc<Handle>>,
    last_id: u64,
    snapshots: Quota<MAX_TEXT>,
    cache: SnapshotCache,
    /// The threads whose last open got `ESTALE`. The kernel retries only once.
    retrying: HashMap<u32, Tick>,
}

impl Nodes {
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        FIRST_NODE + self.last_id
    }

    /// Makes a node for a lookup, and returns the node's id and the file's size.
    pub fn add(&mut self, engine: &Engine, at: FileAt, reader: Uid) -> (u64, u64) {
        let snapshot = self.cache.take(engine, at, reader);
        let size = snapshot.size(engine);
        let snapshot =
            self.snapshots.take_many(reader, snapshot.weight()).map(|permit| (snapshot, permit));
        let id = self.new_id();
        let node = Node {
            at,
            looked_up: (clock::now(), SystemTime::now()),
            reader,
            size,
            snapshot,
            open: Weak::new(),
        };
        self.nodes.insert(id, node);
        (id, size)
    }

    /// A node is looked up once, so the first forget is the last.
    pub fn forget(&mut self, id: u64) {
        self.nodes.remove(&id);
    }

    pub fn file(&self, id: u64) -> Option<FileAt> {
        Some(self.nodes.get(&id)?.at)
    }

    pub fn size_and_time(&self, engine: &Engine, id: u64) -> Option<(u64, SystemTime)> {
        let node = self.nodes.get(&id)?;
        Some((node.open.upgrade().map_or(node.size, |open| open.size(engine)), node.looked_up.1))
    }

    /// Returns the snapshot for an open: if it can, the one whose size the kernel was given.
    /// Returns `None` if the node is stale.
    pub fn snapshot(
        &mut self,
        engine: &Engine,
        id: u64,
        opener: Uid,
        thread: u32,
    ) -> Option<Snapshot> {
        let (node, now) = (self.nodes.get_mut(&id)?, clock::now());
        if !node.at.file().is_plain_value() {
            let fit = node.reader == opener && now.since(node.looked_up.0) < FRESH;
            let kept = node.snapshot.take().filter(|_| fit).map(|(snapshot, _)| snapshot);
            return Some(kept.unwrap_or_else(|| self.cache.take(engine, node.at, opener)));
        }
        let present = Snapshot::take(engine, node.at, opener);
        let same = node.snapshot.as_ref().is_some_and(|(old, _)| *old == present);
        // Threads of other pid namespaces are all 0, so their retries cannot be told apart.
        if self.retrying.remove(&thread).is_some() || same || thread == 0 {
            return Some(present);
        }
        self.retrying.retain(|_, since| now.since(*since) < RETRY);
        self.retrying.insert(thread, now);
        None
    }

    pub fn open(&mut self, node: u64, handle: Handle) -> u64 {
        let (id, handle) = (self.new_id(), Arc::new(handle));
        if let Some(node) = self.nodes.get_mut(&node) {
            node.open = Arc::downgrade(&handle);
        }
        self.handles.insert(id, handle);
        id
    }

    pub fn handle(&self, id: u64) -> Option<Arc<Handle>> {
        self.handles.get(&id).cloned()
    }

    pub fn close(&mut self, id: u64) -> Option<Arc<Handle>> {
        self.handles.remove(&id)
    }
}
