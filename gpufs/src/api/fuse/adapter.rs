//! The kernel's requests, mapped to the files. Reads are answered on the spot. Writes go to the
//! writer's lane and are answered from there, each within its own deadline: a request that we have
//! taken blocks its caller even through SIGKILL.

use std::ffi::OsStr;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use common::Uid;
use fuser::{
    AccessFlags, BsdFileFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, InitFlags, KernelConfig, LockOwner, Notifier, OpenAccMode, OpenFlags,
    Owner, PollEvents, PollFlags, PollNotifier, RenameFlags, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyPoll, ReplyWrite, Request, TimeOrNow,
    WriteFlags,
};
use ledger::Asker;
use ledger::Refusal;
use nix::unistd::{getegid, geteuid};
use parking_lot::Mutex;

use super::nodes::Nodes;
use crate::api::files::values::MAX_WRITE;
use crate::api::files::{Accepts, Entry, Handle, Writer};
use crate::engine::Engine;
use crate::host::clock;
use crate::throttle::Lane;
use crate::throttle::{MAX_PER_USER, MAX_TEXT, Quota};

/// How long the kernel may keep a name.
const KEPT: Duration = Duration::from_secs(1);

pub struct Adapter {
    engine: &'static Engine,
    nodes: Arc<Mutex<Nodes>>,
    /// The notifier is set once the mount is made.
    kernel: Arc<OnceLock<Notifier>>,
    open_files: Quota,
    open_text: Quota<MAX_TEXT>,
    owner: (u32, u32),
    started: SystemTime,
}

/// Returns the caller's uid. Ids are missing only on an idmapped mount, which we do not allow.
fn uid(request: &Request) -> Uid {
    request.uid().unwrap_or(Uid::MAX)
}

fn errno(refusal: &Refusal) -> Errno {
    match refusal {
        Refusal::ReadOnly { .. } | Refusal::NoSuchFile { .. } => Errno::EACCES,
        _ => Errno::from_i32(refusal.fault().errno() as i32),
    }
}

fn kind(entry: Entry) -> FileType {
    match entry {
        Entry::File(_) => FileType::RegularFile,
        Entry::Link(_) => FileType::Symlink,
        _ => FileType::Directory,
    }
}

/// Returns how long the kernel may cache what it is told of the entry.
fn ttl(entry: Entry) -> Duration {
    if kind(entry) == FileType::Directory { KEPT } else { Duration::ZERO }
}

impl Adapter {
    pub fn new(engine: &'static Engine, kernel: Arc<OnceLock<Notifier>>) -> Self {
        let (nodes, open_files, open_text) = Default::default();
        let owner = (geteuid().as_raw(), getegid().as_raw());
        Adapter { engine, nodes, kernel, open_files, open_text, owner, started: SystemTime::now() }
    }

    fn entry(&self, node: INodeNo) -> Option<Entry> {
        Entry::numbered(node.0).or_else(|| self.nodes.lock().file(node.0).map(Entry::File))
    }

    /// Returns an entry's attributes. For a file, `file` is its size and the time of its snapshot.
    fn attributes(&self, entry: Entry, file: Option<(u64, SystemTime)>) -> FileAttr {
        let admins = || self.engine.config(|config| self.engine.names.gid(&config.admin_group));
        // tar looks an empty file up twice, and complains if its time has moved.
        let (size, time) = file.filter(|(size, _)| *size > 0).unwrap_or((0, self.started));
        let (perm, size, group) = match entry {
            Entry::File(at) => match at.file().accepts {
                Accepts::Nothing => (0o444, size, None),
                Accepts::Lock | Accepts::Request => (0o666, size, None),
                Accepts::Blocked | Accepts::Setting(_) => (0o664, size, admins()),
            },
            Entry::Link(index) => (0o777, Entry::link_target(index).len() as u64, None),
            _ => (0o755, size, None),
        };
        FileAttr {
            ino: INodeNo(entry.number()),
            size,
            // With no blocks, cp and tar would take the file for one hole.
            blocks: size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: kind(entry),
            perm,
            // On a directory, 1 tells find that the count of subdirectories is not kept.
            nlink: 1,
            uid: self.owner.0,
            gid: group.unwrap_or(self.owner.1),
            rdev: 0,
            blksize: MAX_WRITE as u32,
            flags: 0,
        }
    }

    /// Replies with a node's attributes. Unlike a lookup's, they carry the entry's lasting number
    /// and not the node's id: cp refuses a file whose inode number changes between its `stat` and
    /// its `open`.
    fn reply_attributes(&self, node: INodeNo, reply: ReplyAttr) {
        let Some(entry) = self.entry(node) else { return reply.error(Errno::ENOENT) };
        let file = self.nodes.lock().size_and_time(self.engine, node.0);
        reply.attr(&ttl(entry), &self.attributes(entry, file));
    }

    fn refuse_file_lock(&self, request: &Request, kind: i32, reply: ReplyEmpty) {
        match kind {
            libc::F_UNLCK => reply.ok(),
            _ => reply.error(self.refuse(request, &Refusal::FileLock)),
        }
    }

    /// Refuses a write that fails before it has a descriptor, and leaves the reason in `last_error`.
    fn refuse(&self, request: &Request, refusal: &Refusal) -> Errno {
        let sentence = self.engine.explain(refusal, Asker::Other);
        self.engine.diagnostics.set_last_error(uid(request), Some(sentence));
        errno(refusal)
    }
}

impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // This leaves room for a write over our limit to arrive in one piece, and be refused whole.
        let _ = config.set_max_write(16 * MAX_WRITE as u32);
        let _ = config.add_capabilities(InitFlags::FUSE_ATOMIC_O_TRUNC);
        let _ = config.add_capabilities(InitFlags::FUSE_PARALLEL_DIROPS);
        // Left to the kernel, file locks would succeed for everyone at once, each on a node of
        // their own.
        let _ = config.add_capabilities(InitFlags::FUSE_FLOCK_LOCKS | InitFlags::FUSE_POSIX_LOCKS);
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.engine.read(|view| Entry::numbered(parent.0)?.child(view, name.to_str()?));
        match found {
            None => reply.error(Errno::ENOENT),
            Some(entry @ Entry::File(at)) => {
                let (node, size) = self.nodes.lock().add(self.engine, at, uid(request));
                let attributes = FileAttr {
                    ino: INodeNo(node),
                    ..self.attributes(entry, Some((size, SystemTime::now())))
                };
                let kept = if at.file().is_plain_value() { KEPT } else { Duration::ZERO };
                reply.entry_with_ttls(&Duration::ZERO, &kept, &attributes, Generation(0));
            }
            Some(entry) => reply.entry(&ttl(entry), &self.attributes(entry, None), Generation(0)),
        }
    }

    fn forget(&self, _: &Request, node: INodeNo, _: u64) {
        self.nodes.lock().forget(node.0);
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.reply_attributes(node, reply);
    }

    /// A redirect truncates first, and `touch` is harmless: both are accepted, and do nothing.
    fn setattr(
        &self,
        _: &Request,
        node: INodeNo,
        mode: Option<u32>,
        owner: Option<u32>,
        group: Option<u32>,
        _: Option<u64>,
        _: Option<TimeOrNow>,
        _: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        match mode.or(owner).or(group) {
            Some(_) => reply.error(Errno::EPERM),
            None => self.reply_attributes(node, reply),
        }
    }

    fn access(&self, _: &Request, node: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        let denied = match self.entry(node) {
            Some(Entry::File(at)) if matches!(at.file().accepts, Accepts::Nothing) => {
                AccessFlags::W_OK | AccessFlags::X_OK
            }
            Some(Entry::File(_)) => AccessFlags::X_OK,
            _ => AccessFlags::W_OK,
        };
        if mask.intersects(denied) { reply.error(Errno::EACCES) } else { reply.ok() }
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        match self.entry(node) {
            Some(Entry::Link(index)) => reply.data(Entry::link_target(index).as_bytes()),
            _ => reply.error(Errno::EINVAL),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let Some(directory) = Entry::numbered(node.0) else { return reply.error(Errno::ENOTDIR) };
        let dots = [(".".to_owned(), directory), ("..".to_owned(), directory.parent())];
        let entries = dots.into_iter().chain(self.engine.read(|view| directory.children(view)));
        for (next, (name, entry)) in (1..).zip(entries).skip(offset as usize) {
            if reply.add(INodeNo(entry.number()), next, kind(entry), name) {
                break;
            }
        }
        reply.ok();
    }

    /// Anyone may open a setting for writing, so that a refusal comes from `write`, like the rest.
    fn open(&self, request: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let Some(Entry::File(at)) = self.entry(node) else { return reply.error(Errno::ENOENT) };
        let (engine, opener, thread) = (self.engine, uid(request), request.pid());
        let writing = flags.acc_mode() != OpenAccMode::O_RDONLY;
        if writing && matches!(at.file().accepts, Accepts::Nothing) {
            let refusal = Refusal::ReadOnly { name: at.file().name.into() };
            return reply.error(self.refuse(request, &refusal));
        }
        let Some(permit) = self.open_files.take(opener) else {
            return reply.error(
                self.refuse(
                    request,
                    &Refusal::TooMany { things: "open files", most: MAX_PER_USER },
                ),
            );
        };
        let snapshot = self.nodes.lock().snapshot(engine, node.0, opener, thread);
        let Some(snapshot) = snapshot else { return reply.error(Errno::from_i32(libc::ESTALE)) };
        let Some(room) = self.open_text.take_many(opener, snapshot.weight()) else {
            return reply.error(self.refuse(request, &Refusal::TooMuchText { most: MAX_TEXT }));
        };
        let handle = Handle::new(engine, at, snapshot, opener, [permit, room]);
        let nodes = Arc::clone(&self.nodes);
        let opened = move |handle| {
            let id = nodes.lock().open(node.0, handle);
            reply.opened(FileHandle(id), FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_NOFLUSH);
        };
        if writing && matches!(at.file().accepts, Accepts::Request) {
            engine.throttle.run(Lane::Requests(opener), move || opened(handle.opened_by(thread)));
        } else {
            opened(handle);
        }
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        file: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        reader: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let Some(handle) = self.nodes.lock().handle(file.0) else {
            return reply.error(Errno::EBADF);
        };
        // Only a direct read comes with a lock owner.
        let read = if reader.is_some() { Handle::read } else { Handle::read_page };
        reply.data(&read(&handle, self.engine, offset, size as usize));
    }

    fn write(
        &self,
        request: &Request,
        node: INodeNo,
        file: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let Some(handle) = self.nodes.lock().handle(file.0) else {
            return reply.error(Errno::EBADF);
        };
        let writer = Writer { uid: uid(request), thread: request.pid(), arrived: clock::now() };
        // One byte over the limit is enough to be refused for it.
        let (engine, bytes) = (self.engine, data[..data.len().min(MAX_WRITE + 1)].to_vec());
        let kernel = self.kernel.get().filter(|_| handle.is_request()).cloned();
        engine.throttle.run(handle.lane(writer.uid), move || {
            if let Err(refusal) = handle.write(engine, writer, offset, &bytes) {
                return reply.error(errno(&refusal));
            }
            // busybox's cat stops at the size that the kernel knows, without asking for it. Storing
            // the answer's last byte makes that size take in the answer.
            if let Some(kernel) = kernel {
                let _ = kernel.store(node, handle.size(engine).saturating_sub(1), b"\n");
            }
            reply.written(bytes.len() as u32);
        });
    }

    fn poll(
        &self,
        _: &Request,
        _: INodeNo,
        file: FileHandle,
        notifier: PollNotifier,
        _: PollEvents,
        _: PollFlags,
        reply: ReplyPoll,
    ) {
        let Some(handle) = self.nodes.lock().handle(file.0) else {
            return reply.error(Errno::EBADF);
        };
        let ready = handle.poll(self.engine, file.0, Box::new(move || drop(notifier.notify())));
        let all = PollEvents::POLLIN | PollEvents::POLLRDNORM | PollEvents::POLLOUT;
        reply.poll(if ready { all } else { PollEvents::empty() });
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        file: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let handle = self.nodes.lock().close(file.0);
        handle.inspect(|handle| handle.close(self.engine, file.0));
        reply.ok();
    }

    fn flock(
        &self,
        request: &Request,
        _: INodeNo,
        _: FileHandle,
        _: LockOwner,
        kind: i32,
        _: u32,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.refuse_file_lock(request, kind, reply);
    }

    fn setlk(
        &self,
        request: &Request,
        _: INodeNo,
        _: FileHandle,
        _: LockOwner,
        _: u64,
        _: u64,
        kind: i32,
        _: u32,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.refuse_file_lock(request, kind, reply);
    }

    fn create(
        &self,
        request: &Request,
        _: INodeNo,
        name: &OsStr,
        _: u32,
        _: u32,
        _: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let name = common::text::escape(name.as_encoded_bytes());
        reply.error(self.refuse(request, &Refusal::NoSuchFile { name }));
    }

    fn mknod(
        &self,
        _: &Request,
        _: INodeNo,
        _: &OsStr,
        _: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        reply.error(Errno::EPERM);
    }

    fn mkdir(
        &self,
        _: &Request,
        _: INodeNo,
        _: &OsStr,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        reply.error(Errno::EPERM);
    }

    fn unlink(&self, _: &Request, _: INodeNo, _: &OsStr, reply: ReplyEmpty) {
        reply.error(Errno::EPERM);
    }

    fn rmdir(&self, _: &Request, _: INodeNo, _: &OsStr, reply: ReplyEmpty) {
        reply.error(Errno::EPERM);
    }

    fn rename(
        &self,
        _: &Request,
        _: INodeNo,
        _: &OsStr,
        _: INodeNo,
        _: &OsStr,
        _: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        reply.error(Errno::EPERM);
    }
}
