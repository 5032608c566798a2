//! The directories, and what is in them.

use common::Index;
use ledger::View;

use super::table::{BOARD_FILES, File, ROOT_FILES};

const BY_UUID: &str = "by-uuid";
const MIG: &str = "mig";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Root,
    ByUuid,
    Board(Index),
    /// The directory of a board's instances.
    Mig(u32),
    /// A board's symbolic link in `by-uuid`.
    Link(Index),
    File(FileAt),
}

/// A row of the table of files, for one board or for the machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileAt {
    pub board: Option<Index>,
    row: usize,
}

fn table(board: Option<Index>) -> &'static [File] {
    if board.is_some() { BOARD_FILES } else { ROOT_FILES }
}

impl FileAt {
    pub fn file(self) -> &'static File {
        &table(self.board)[self.row]
    }
}

impl Entry {
    /// Returns the inode number for `stat`, which is the same on every look. Each board and
    /// instance has a block of 256, after the machine's.
    pub fn number(self) -> u64 {
        let part = |number: Option<u32>| number.map_or(0, |number| u64::from(number) + 1);
        let block = |at: Option<Index>| {
            part(at.map(|at| at.board)) << 8 | part(at.and_then(|at| at.instance)) << 24
        };
        match self {
            Entry::Root => 1,
            Entry::ByUuid => 2,
            Entry::Board(index) => block(Some(index)) + 1,
            Entry::Link(index) => block(Some(index)) + 2,
            Entry::Mig(board) => block(Some(board.into())) + 3,
            Entry::File(FileAt { board, row }) => block(board) + 4 + row as u64,
        }
    }

    /// Returns the directory or link with this number.
    pub fn numbered(number: u64) -> Option<Entry> {
        let part = |bits: u16| u32::from(bits).checked_sub(1);
        let instance = part(u16::try_from(number >> 24).ok()?);
        match (part((number >> 8) as u16).map(|board| Index { board, instance }), number & 0xff) {
            (None, 1) => Some(Entry::Root),
            (None, 2) => Some(Entry::ByUuid),
            (Some(index), 1) => Some(Entry::Board(index)),
            (Some(index), 2) => Some(Entry::Link(index)),
            (Some(index), 3) => Some(Entry::Mig(index.board)),
            _ => None,
        }
    }

    /// Returns the directory that this directory is in.
    pub fn parent(self) -> Entry {
        match self {
            Entry::Board(index) if index.is_instance() => Entry::Mig(index.board),
            Entry::Mig(board) => Entry::Board(board.into()),
            _ => Entry::Root,
        }
    }

    pub fn link_target(index: Index) -> String {
        format!("../{index}")
    }

    pub fn child(self, view: View<'_>, name: &str) -> Option<Entry> {
        let file = |board| {
            let row = table(board).iter().position(|file| file.name == name)?;
            Some(Entry::File(FileAt { board, row }))
        };
        let number = || name.parse().ok().filter(|number: &u32| number.to_string() == name);
        let board = |index| view.board(index).map(|_| Entry::Board(index));
        match self {
            Entry::Root if name == BY_UUID => Some(Entry::ByUuid),
            Entry::Root => file(None).or_else(|| board(number()?.into())),
            Entry::Board(index) if name == MIG => mig(view, index),
            Entry::Mig(whole) => board(Index { board: whole, instance: Some(number()?) }),
            Entry::ByUuid => view.board_by_uuid(name).map(|board| Entry::Link(board.index)),
            Entry::Board(index) => view.board(index).and_then(|_| file(Some(index))),
            Entry::Link(_) | Entry::File(_) => None,
        }
    }

    pub fn children(self, view: View<'_>) -> Vec<(String, Entry)> {
        let files = |board| {
            let rows = table(board).iter().enumerate();
            rows.map(move |(row, file)| (file.name.to_owned(), Entry::File(FileAt { board, row })))
        };
        match self {
            Entry::Root => (files(None).chain([(BY_UUID.to_owned(), Entry::ByUuid)]))
                .chain(
                    view.boards()
                        .filter(|b| !b.index.is_instance())
                        .map(|b| (b.index.to_string(), Entry::Board(b.index))),
                )
                .collect(),
            Entry::ByUuid => (view.boards())
                .filter_map(|board| Some((board.uuid()?.clone(), Entry::Link(board.index))))
                .collect(),
            Entry::Board(index) => files(Some(index))
                .chain(mig(view, index).map(|mig| (MIG.to_owned(), mig)))
                .collect(),
            Entry::Mig(board) => (view.instances(board))
                .filter_map(|index| Some((index.instance?.to_string(), Entry::Board(index))))
                .collect(),
            Entry::Link(_) | Entry::File(_) => Vec::new(),
        }
    }
}

/// Returns a board's `mig` directory, which only a board that has instances has.
fn mig(view: View<'_>, index: Index) -> Option<Entry> {
    let any = view.instances(index.board).next().is_some();
    (any && !index.is_instance()).then_some(Entry::Mig(index.board))
}
