//! The one table that declares every file. A test holds `docs/files.md` to it.

use common::status::{Status, or_na};
use ledger::{BoardView, View};

use super::values::ValueError;
use super::{render, values};
use crate::driver::wire::Change;

pub struct File {
    pub name: &'static str,
    pub reads: Reads,
    pub accepts: Accepts,
}

pub enum Reads {
    /// The file is one line, which this returns without its newline.
    Value(fn(BoardView<'_>) -> String),
    /// The file is whole lines about a board.
    Board(fn(BoardView<'_>) -> String),
    /// The file is whole lines about the machine.
    Machine(fn(View<'_>) -> String),
    /// The file can have thousands of lines, which are made outside the lock.
    Status(fn(&Status) -> String),
    /// The file has the unfinished jobs.
    Jobs,
    Events,
    /// The file is the reason for the reader's last refusal.
    LastError,
    /// The file is what the last write on the same descriptor got.
    Answer,
}

#[derive(Clone, Copy)]
pub enum Accepts {
    Nothing,
    Lock,
    Request,
    Blocked,
    Setting(fn(&str) -> Result<Change, ValueError>),
}

const fn value(name: &'static str, read: fn(BoardView<'_>) -> String) -> File {
    File { name, reads: Reads::Value(read), accepts: Accepts::Nothing }
}

const fn lines(name: &'static str, read: fn(BoardView<'_>) -> String) -> File {
    File { name, reads: Reads::Board(read), accepts: Accepts::Nothing }
}

const fn machine(name: &'static str, read: fn(View<'_>) -> String) -> File {
    File { name, reads: Reads::Machine(read), accepts: Accepts::Nothing }
}

const fn status(name: &'static str, read: fn(&Status) -> String) -> File {
    File { name, reads: Reads::Status(read), accepts: Accepts::Nothing }
}

impl File {
    /// Returns whether the file is one line that reads the same for everyone, and takes no write.
    pub fn is_plain_value(&self) -> bool {
        matches!((&self.reads, self.accepts), (Reads::Value(_), Accepts::Nothing))
    }
    const fn accepting(self, accepts: Accepts) -> File {
        File { accepts, ..self }
    }

    const fn setting(self, parse: fn(&str) -> Result<Change, ValueError>) -> File {
        self.accepting(Accepts::Setting(parse))
    }
}

fn flag(on: Option<bool>) -> String {
    or_na(on.map(u8::from))
}

pub static BOARD_FILES: &[File] = &[
    value("owner", |b| b.owner_names().unwrap_or_default()),
    value("lock", |b| flag(Some(b.is_owned()))).accepting(Accepts::Lock),
    value("state", |b| b.state().to_string()),
    lines("holds", render::holds),
    lines("shares", render::shares),
    value("utilization", |b| or_na(b.readings().utilization)),
    value("memory_utilization", |b| or_na(b.readings().memory_utilization)),
    value("fan", |b| or_na(b.readings().fan)),
    value("memory_used", |b| or_na(b.readings().memory_used)),
    value("memory_total", |b| or_na(b.readings().memory_total)),
    value("temperature", |b| or_na(b.readings().temperature)),
    value("power", |b| or_na(b.readings().power)),
    value("clocks", |b| or_na(b.readings().clocks)),
    value("max_clocks", |b| or_na(b.readings().max_clocks)),
    value("default_app_clocks", |b| or_na(b.readings().default_app_clocks)),
    lines("supported_clocks", render::supported_clocks),
    value("app_clocks", |b| or_na(b.readings().app_clocks)).setting(values::app_clocks),
    value("locked_clocks", |b| Change::LockedClocks(b.settings().locked_clocks).describe().1)
        .setting(values::locked_clocks),
    value("power_limit", |b| or_na(b.readings().power_limit)).setting(values::power_limit),
    value("persistence_mode", |b| flag(b.readings().persistence_mode))
        .setting(|text| values::switch(text).map(Change::Persistence)),
    value("autoboost", |b| flag(b.readings().autoboost))
        .setting(|text| values::switch(text).map(Change::Autoboost)),
    value("blocked", |b| flag(Some(b.is_blocked()))).accepting(Accepts::Blocked),
    value("name", |b| or_na(b.facts().and_then(|facts| facts.name.as_ref()))),
    value("uuid", |b| or_na(b.uuid())),
    value("pci_bus_id", |b| or_na(b.facts().and_then(|facts| facts.pci_bus_id.as_ref()))),
    value("minor", |b| or_na(b.facts().and_then(|facts| facts.minor))),
    lines("processes", render::processes),
    lines("history", render::history),
    lines("status.json", |b| render::json(&b.status())),
];

pub static ROOT_FILES: &[File] = &[
    status("status", |status| formats::status::render(status, false)),
    status("status.json", render::json),
    machine("free", |view| render::indexes(&view.free())),
    File { name: "request", reads: Reads::Answer, accepts: Accepts::Request },
    status("queue", render::queue),
    File { name: "jobs", reads: Reads::Jobs, accepts: Accepts::Nothing },
    machine("bookings", render::bookings),
    File { name: "events", reads: Reads::Events, accepts: Accepts::Nothing },
    File { name: "last_error", reads: Reads::LastError, accepts: Accepts::Nothing },
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Returns the files in the manual's table under `heading`, and whether it says that they take
    /// writes.
    fn documented(heading: &str) -> BTreeMap<String, bool> {
        let manual = include_str!("../../../../docs/files.md");
        let section = manual.split_once(heading).unwrap().1.lines();
        let rows = section.skip_while(|l| !l.starts_with("| `")).take_while(|l| l.starts_with('|'));
        let files = rows.flat_map(|row| {
            let cells: Vec<&str> = row.split('|').map(str::trim).collect();
            let writable = !cells[3].is_empty();
            cells[1].split(", ").map(move |name| (name.trim_matches('`').to_owned(), writable))
        });
        files.filter(|(name, _)| !name.ends_with('/')).collect()
    }

    #[test]
    fn the_manual_lists_exactly_these_files() {
        for (heading, table) in
            [("## A board's files", BOARD_FILES), ("## The machine's files", ROOT_FILES)]
        {
            let entry =
                |file: &File| (file.name.to_owned(), !matches!(file.accepts, Accepts::Nothing));
            assert_eq!(documented(heading), table.iter().map(entry).collect());
        }
    }
}
