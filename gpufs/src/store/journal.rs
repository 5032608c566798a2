//! A file of lines that only grows, and by which any cut or change to it can be told.
//!
//! Its first line has a fixed width, and gives the length and the CRC-32 of the rest. A new line
//! counts once that has been updated, which is one write within one page and takes no new room. So
//! neither a kill nor a full file system leaves half a line.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use serde::Deserialize;

use super::Damage;

/// Room that a new file keeps past its end, for [`overwrite`]: lines can grow with no hold added.
const MARGIN: i64 = 8 << 10;

#[derive(Clone, Copy, Deserialize)]
struct Header {
    version: u32,
    length: usize,
    crc32: u32,
}

impl Header {
    fn line(self) -> String {
        let Header { version, length, crc32 } = self;
        format!("{{\"version\":{version},\"length\":{length:12},\"crc32\":{crc32:10}}}\n")
    }

    fn with(self, lines: &[u8]) -> Header {
        let mut crc = crc32fast::Hasher::new_with_initial(self.crc32);
        crc.update(lines);
        Header { length: self.length + lines.len(), crc32: crc.finalize(), ..self }
    }
}

/// Several copies of one journal.
pub struct Journal {
    files: Vec<File>,
    header: Header,
}

impl Journal {
    /// Replaces each of the files. Unless there is room for all, it replaces none.
    pub fn create(paths: &[PathBuf], version: u32, lines: &[u8]) -> io::Result<Journal> {
        let (header, bytes) = encode(version, lines);
        let drafts: Vec<PathBuf> = paths.iter().map(|path| draft(path)).collect();
        let files = drafts.iter().map(|new| with_margin(new, &bytes)).collect::<io::Result<_>>();
        let files =
            files.inspect_err(|_| drafts.iter().for_each(|new| drop(fs::remove_file(new))))?;
        drafts.iter().zip(paths).try_for_each(|(new, path)| fs::rename(new, path))?;
        Ok(Journal { files, header })
    }

    pub fn len(&self) -> usize {
        self.header.length
    }

    pub fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let next = self.header.with(line);
        let first = next.line();
        let end = (first.len() + self.header.length) as u64;
        self.files.iter().try_for_each(|file| file.write_all_at(line, end))?;
        self.files.iter().try_for_each(|file| file.write_all_at(first.as_bytes(), 0))?;
        self.header = next;
        Ok(())
    }
}

/// Writes the journal afresh in the room that its files already have.
///
/// A kill can tear the copy that is being written, so the other must be whole meanwhile: `first`
/// is checked, and written last.
pub fn overwrite([first, spare]: &[PathBuf; 2], version: u32, lines: &[u8]) -> io::Result<()> {
    if verify(&fs::read(first)?).map_err(io::Error::other)? == lines {
        return Ok(());
    }
    let (_, bytes) = encode(version, lines);
    let open = |path| File::options().write(true).open(path);
    let files = [open(spare)?, open(first)?];
    // What lies past a file's end can fail for want of room, and does no harm if it does.
    for file in &files {
        let end = file.metadata()?.len();
        file.write_all_at(bytes.get(end as usize..).unwrap_or_default(), end)?;
    }
    files.iter().try_for_each(|file| file.write_all_at(&bytes, 0))
}

/// Returns the header, and the whole file that begins with it.
fn encode(version: u32, lines: &[u8]) -> (Header, Vec<u8>) {
    let header = Header { version, length: 0, crc32: 0 }.with(lines);
    (header, [header.line().as_bytes(), lines].concat())
}

fn with_margin(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let file = super::write_private(path, bytes)?;
    match fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, bytes.len() as i64, MARGIN) {
        Err(errno @ (Errno::ENOSPC | Errno::EDQUOT)) => Err(errno.into()),
        // Not every file system can keep room.
        _ => Ok(file),
    }
}

fn draft(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".new");
    name.into()
}

/// Returns the lines that count, each with its newline.
pub(super) fn lines(bytes: &[u8]) -> Result<impl Iterator<Item = &[u8]>, Damage> {
    Ok(verify(bytes)?.split_inclusive(|byte| *byte == b'\n'))
}

pub(super) fn verify(bytes: &[u8]) -> Result<&[u8], Damage> {
    let end = bytes.iter().position(|byte| *byte == b'\n').ok_or(Damage::CutShort)?;
    let header: Header = serde_json::from_slice(&bytes[..end])?;
    let lines = bytes[end + 1..].get(..header.length).ok_or(Damage::CutShort)?;
    if crc32fast::hash(lines) == header.crc32 { Ok(lines) } else { Err(Damage::Checksum) }
}
