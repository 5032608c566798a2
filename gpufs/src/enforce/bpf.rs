//! The `bpf` system call, as far as a device filter needs it. The layouts are `linux/bpf.h`'s.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const PROG_LOAD: i32 = 5;
const PROG_ATTACH: i32 = 8;
const PROG_DETACH: i32 = 9;
const PROG_GET_FD_BY_ID: i32 = 13;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const PROG_QUERY: i32 = 16;

const MAP_TYPE_LPM_TRIE: u32 = 11;
const F_NO_PREALLOC: u32 = 1;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const CGROUP_DEVICE: u32 = 6;
const F_ALLOW_MULTI: u32 = 2;
/// The kernel's limit on the programs attached to one cgroup.
const MAX_ATTACHED: usize = 64;

/// A `struct bpf_insn`.
pub type Instruction = [u8; 8];
/// A key of the map: the number of bits that count, and the words that have them.
pub type Key = [u32; 4];

/// A `union bpf_attr`, filled from the start. It is longer than any call needs, because a query
/// writes its answer at fixed offsets whatever size it is given.
#[repr(C, align(8))]
struct Attr {
    bytes: [u8; 128],
    filled: usize,
}

impl Attr {
    fn new(words: &[u32]) -> Self {
        Attr { bytes: [0; 128], filled: 0 }.words(words)
    }

    fn put(mut self, bytes: &[u8]) -> Self {
        self.bytes[self.filled..][..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
        self
    }

    fn words(self, words: &[u32]) -> Self {
        words.iter().fold(self, |attr, word| attr.put(&word.to_ne_bytes()))
    }

    fn pointer<T>(self, pointer: *const T) -> Self {
        self.put(&(pointer.expose_provenance() as u64).to_ne_bytes())
    }

    /// # Safety
    ///
    /// Each pointer in the union must be valid for what `command` reads or writes through it.
    unsafe fn call(&mut self, command: i32) -> io::Result<RawFd> {
        // SAFETY: the union is ours and of the stated size; the caller answers for its pointers.
        match unsafe {
            libc::syscall(libc::SYS_bpf, command, self.bytes.as_mut_ptr(), self.bytes.len())
        } {
            -1 => Err(io::Error::last_os_error()),
            result => Ok(result as RawFd),
        }
    }

    /// # Safety
    ///
    /// As for [`call`](Self::call), and `command` must be one that returns a new descriptor.
    unsafe fn open(&mut self, command: i32) -> io::Result<OwnedFd> {
        // SAFETY: the caller's promise; nothing else owns a descriptor that the kernel has just made.
        unsafe { self.call(command).map(|fd| OwnedFd::from_raw_fd(fd)) }
    }
}

fn word(fd: &impl AsRawFd) -> u32 {
    fd.as_raw_fd().cast_unsigned()
}

/// A trie from keys to numbers.
pub struct Map(OwnedFd);

impl Map {
    pub fn new(name: &str, room: u32) -> io::Result<Map> {
        let layout = [
            MAP_TYPE_LPM_TRIE,
            size_of::<Key>() as u32,
            size_of::<u32>() as u32,
            room,
            F_NO_PREALLOC,
            0,
            0,
        ];
        // SAFETY: the union has no pointers, and the command returns a descriptor.
        unsafe { Attr::new(&layout).put(name.as_bytes()).open(MAP_CREATE) }.map(Map)
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn insert(&self, key: &Key, value: u32) -> io::Result<()> {
        let mut attr = Attr::new(&[word(&self.0), 0]).pointer(key).pointer(&raw const value);
        // SAFETY: the key and the value are of the sizes that `new` gave, and are only read.
        unsafe { attr.call(MAP_UPDATE_ELEM) }.map(drop)
    }

    pub fn remove(&self, key: &Key) -> io::Result<()> {
        // SAFETY: the key is of the size that `new` gave, and is only read.
        unsafe { Attr::new(&[word(&self.0), 0]).pointer(key).call(MAP_DELETE_ELEM) }.map(drop)
    }
}

/// A device program. Once attached, it outlives this process, and keeps its map.
pub struct Program(OwnedFd);

impl Program {
    /// Loads a program into the kernel. `name` has at most 15 bytes.
    pub fn load(name: &str, code: &[Instruction]) -> io::Result<Program> {
        let attr = Attr::new(&[PROG_TYPE_CGROUP_DEVICE, code.len() as u32]);
        let no_log_or_flags = [0; 6];
        let attr = attr.pointer(code.as_ptr()).pointer(c"MIT".as_ptr()).words(&no_log_or_flags);
        // SAFETY: the code is of the stated length and the licence a C string; both are only read.
        unsafe { attr.put(name.as_bytes()).open(PROG_LOAD) }.map(Program)
    }

    pub fn with_id(id: u32) -> io::Result<Program> {
        // SAFETY: the union has no pointers, and the command returns a descriptor.
        unsafe { Attr::new(&[id]).open(PROG_GET_FD_BY_ID) }.map(Program)
    }

    /// Returns the ids of the programs that are attached to this very cgroup.
    pub fn attached_to(cgroup: BorrowedFd<'_>) -> io::Result<Vec<u32>> {
        let mut ids = [0_u32; MAX_ATTACHED];
        let attr = Attr::new(&[word(&cgroup), CGROUP_DEVICE, 0, 0]).pointer(ids.as_mut_ptr());
        // SAFETY: `ids` has room for the count that is stated after it.
        unsafe { attr.words(&[MAX_ATTACHED as u32]).call(PROG_QUERY) }?;
        Ok(ids.into_iter().take_while(|id| *id != 0).collect())
    }

    pub fn id_and_name(&self) -> io::Result<(u32, Vec<u8>)> {
        // This is a `struct bpf_prog_info`, as far as the name. Its own pointers are null.
        let mut info = [0_u8; 80];
        let attr = Attr::new(&[word(&self.0), info.len() as u32]);
        // SAFETY: `info` is of the stated length.
        unsafe { attr.pointer(info.as_mut_ptr()).call(OBJ_GET_INFO_BY_FD) }?;
        let id = u32::from_ne_bytes([info[4], info[5], info[6], info[7]]);
        Ok((id, info[64..].iter().copied().take_while(|byte| *byte != 0).collect()))
    }

    /// Attaches the program beside any others, and for every cgroup beneath. An open needs all of
    /// the programs to allow it.
    pub fn attach(&self, cgroup: BorrowedFd<'_>) -> io::Result<()> {
        let mut attr = Attr::new(&[word(&cgroup), word(&self.0), CGROUP_DEVICE, F_ALLOW_MULTI]);
        // SAFETY: the union has no pointers.
        unsafe { attr.call(PROG_ATTACH) }.map(drop)
    }

    pub fn detach(&self, cgroup: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: the union has no pointers.
        unsafe { Attr::new(&[word(&cgroup), word(&self.0), CGROUP_DEVICE]).call(PROG_DETACH) }
            .map(drop)
    }
}
