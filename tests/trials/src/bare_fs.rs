//! A FUSE file system that does nothing else than serve `0/temperature`, on the same library.
//! The kernel may keep its names for good, and asks it only to open, read and release.

use std::ffi::OsStr;
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    Config, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, LockOwner,
    OpenFlags, ReplyAttr, ReplyData, ReplyEntry, ReplyOpen, Request, Session, SessionACL,
};

const TEXT: &[u8] = b"34\n";
const FILE: u64 = 3;
const FOR_GOOD: Duration = Duration::from_secs(86_400);

struct Bare;

fn attributes(node: u64) -> FileAttr {
    FileAttr {
        ino: INodeNo(node),
        size: TEXT.len() as u64,
        blocks: 1,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: if node == FILE { FileType::RegularFile } else { FileType::Directory },
        perm: 0o555,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        blksize: 4096,
        flags: 0,
    }
}

impl Filesystem for Bare {
    fn lookup(&self, _: &Request, parent: INodeNo, _: &OsStr, reply: ReplyEntry) {
        reply.entry(&FOR_GOOD, &attributes(parent.0 + 1), Generation(0));
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&FOR_GOOD, &attributes(node.0));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_NOFLUSH);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        _: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        reply.data(TEXT.get(offset as usize..).unwrap_or_default());
    }
}

pub fn serve(dir: &str) {
    let mut config = Config::default();
    config.acl = SessionACL::All;
    Session::new(Bare, dir, &config).unwrap().run().unwrap();
}
