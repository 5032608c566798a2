//! The directories, and what is in them.

use super::table::{BOARD_FILES, File, ROOT_FILES};
use crate::view::View;

const BY_UUID: &str = "by-uuid";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Root,
    ByUuid,
    Board(u32),
    /// In `by-uuid`.
    Link(u32),
    File(FileAt),
}

/// A row of the table of files, for one board or for the machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileAt {
    pub board: Option<u32>,
    row: usize,
}

fn table(board: Option<u32>) -> &'static [File] {
    if board.is_some() { BOARD_FILES } else { ROOT_FILES }
}

impl FileAt {
    pub fn file(self) -> &'static File {
        &table(self.board)[self.row]
    }
}

impl Entry {
    /// The same on every look, for `stat`: each board has a block of 256, after the machine's.
    pub fn number(self) -> u64 {
        let block = |board: Option<u32>| board.map_or(0, |index| (u64::from(index) + 1) << 8);
        match self {
            Entry::Root => 1,
            Entry::ByUuid => 2,
            Entry::Board(index) => block(Some(index)) + 1,
            Entry::Link(index) => block(Some(index)) + 2,
            Entry::File(FileAt { board, row }) => block(board) + 3 + row as u64,
        }
    }

    /// The directory or link with this number.
    pub fn numbered(number: u64) -> Option<Entry> {
        match (u32::try_from(number >> 8).ok()?.checked_sub(1), number & 0xff) {
            (None, 1) => Some(Entry::Root),
            (None, 2) => Some(Entry::ByUuid),
            (Some(index), 1) => Some(Entry::Board(index)),
            (Some(index), 2) => Some(Entry::Link(index)),
            _ => None,
        }
    }

    pub fn link_target(index: u32) -> String {
        format!("../{index}")
    }

    pub fn child(self, view: View<'_>, name: &str) -> Option<Entry> {
        let file = |board| {
            let row = table(board).iter().position(|file| file.name == name)?;
            Some(Entry::File(FileAt { board, row }))
        };
        match self {
            Entry::Root if name == BY_UUID => Some(Entry::ByUuid),
            Entry::Root => file(None).or_else(|| {
                let index = name.parse().ok().filter(|index: &u32| index.to_string() == name)?;
                view.board(index).map(|_| Entry::Board(index))
            }),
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
                .chain(view.boards().map(|b| (b.index.to_string(), Entry::Board(b.index))))
                .collect(),
            Entry::ByUuid => (view.boards())
                .filter_map(|board| Some((board.slot.uuid()?.clone(), Entry::Link(board.index))))
                .collect(),
            Entry::Board(index) => files(Some(index)).collect(),
            Entry::Link(_) | Entry::File(_) => Vec::new(),
        }
    }
}
