//! The files that the kernel knows of, and those that are open.
//!
//! Every lookup of a file makes a new node, which the kernel is told not to cache. With one node a
//! file, `sendfile` would serve one reader another's text from the page cache, a size could not be
//! right for two readers at once, and a slow write would hold the inode's lock against all others.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use common::Uid;

use crate::daemon::Daemon;
use crate::files::{FileAt, Handle, Snapshot};
use crate::limits::{Quota, Ticket};

/// Node ids below this are the numbers of directories and links.
const FIRST_NODE: u64 = 1 << 48;
/// A lookup's snapshot serves an open that follows at once, not one through an old `O_PATH`.
const FRESH: Duration = Duration::from_secs(1);

pub struct Node {
    pub at: FileAt,
    looked_up: SystemTime,
    reader: Uid,
    size: u64,
    /// For the open that follows. It is counted, because a user can keep any number of nodes.
    snapshot: Option<(Snapshot, Ticket)>,
    open: Weak<Handle>,
}

#[derive(Default)]
pub struct Nodes {
    nodes: HashMap<u64, Node>,
    handles: HashMap<u64, Arc<Handle>>,
    last_id: u64,
    snapshots: Quota,
}

impl Nodes {
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        FIRST_NODE + self.last_id
    }

    pub fn add(&mut self, at: FileAt, reader: Uid, snapshot: Snapshot, size: u64) -> u64 {
        let snapshot = self.snapshots.take(reader).map(|ticket| (snapshot, ticket));
        let id = self.new_id();
        let node =
            Node { at, looked_up: SystemTime::now(), reader, size, snapshot, open: Weak::new() };
        self.nodes.insert(id, node);
        id
    }

    /// A node is looked up once, so the first forget is the last.
    pub fn forget(&mut self, id: u64) {
        self.nodes.remove(&id);
    }

    pub fn file(&self, id: u64) -> Option<FileAt> {
        Some(self.nodes.get(&id)?.at)
    }

    pub fn size_and_time(&self, daemon: &Daemon, id: u64) -> Option<(u64, SystemTime)> {
        let node = self.nodes.get(&id)?;
        Some((node.open.upgrade().map_or(node.size, |open| open.size(daemon)), node.looked_up))
    }

    /// The snapshot whose size the kernel was given, if it is fit for this open.
    pub fn take_snapshot(&mut self, id: u64, opener: Uid) -> Option<Snapshot> {
        let node = self.nodes.get_mut(&id)?;
        let fit = node.reader == opener && node.looked_up.elapsed().is_ok_and(|age| age < FRESH);
        node.snapshot.take().filter(|_| fit).map(|(snapshot, _)| snapshot)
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
