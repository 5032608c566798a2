//! `gpulock book`, `bookings`, `rebook`, `unbook`, `drain` and `undrain`.

use std::path::Path;

use common::Index;
use common::protocol::{self, Booked, Request};
use common::schedule::Booking;
use common::status::FORMAT_VERSION;
use formats::table::{self, Column};

use crate::args::{Book, Drain, Rebook};
use crate::ask;
use crate::failure::{Failure, say};

pub fn book(socket: &Path, Book { boards, choice, at, span, note }: Book) -> Result<(), Failure> {
    let selectors = choice.selectors(boards);
    if selectors.least_used {
        return Err(Failure::usage("a booking has its boards to itself; leave out --least-used"));
    }
    if selectors.share.is_some() {
        return Err(Failure::usage(
            "a booking is of whole boards, which your own shares can then fill; leave out --gpu-memory",
        ));
    }
    let book = protocol::Book { selectors, at, length_ms: span.as_millis() as u64, note };
    ask::print(&format!("{}\n", make(socket, &Request::Book(book))?.id))
}

pub fn rebook(socket: &Path, Rebook { id, at, length }: Rebook) -> Result<(), Failure> {
    make(socket, &Request::Rebook(protocol::Rebook { id, at, length })).map(drop)
}

pub fn drain(socket: &Path, Drain { boards, at, reason }: Drain) -> Result<(), Failure> {
    make(socket, &Request::Drain(protocol::Drain { boards: listed(boards), at, reason })).map(drop)
}

fn make(socket: &Path, request: &Request) -> Result<Booking, Failure> {
    let Booked { booking, warnings } = ask::change(socket, request)?;
    [formats::schedule::booking(&booking)].iter().chain(&warnings).for_each(|line| say(line));
    Ok(booking)
}

pub fn unbook(socket: &Path, id: u64) -> Result<(), Failure> {
    ask::change(socket, &Request::Unbook { id })
}

pub fn undrain(socket: &Path, boards: Vec<String>) -> Result<(), Failure> {
    let freed: Vec<Index> = ask::change(socket, &Request::Undrain { boards: listed(boards) })?;
    match freed.is_empty() {
        true => say("nothing was drained there."),
        false => say(&format!("GPU {} is no longer drained.", Index::list(&freed))),
    }
    Ok(())
}

/// `gpulock set` takes `all` for a list, so these do too.
fn listed(boards: Vec<String>) -> Vec<String> {
    Some(crate::options::trimmed(boards)).filter(|boards| *boards != ["all"]).unwrap_or_default()
}

pub fn list(socket: &Path, json: bool) -> Result<(), Failure> {
    let bookings: Vec<Booking> = ask::read(socket, &Request::Bookings {})?;
    if json {
        return ask::print_json(
            &serde_json::json!({ "version": FORMAT_VERSION, "bookings": bookings }),
        );
    }
    if bookings.is_empty() {
        return ask::print("Nothing is booked.\n");
    }
    let cells = |booking: Booking| {
        [
            booking.id.to_string(),
            booking.user.unwrap_or("(drain)".into()),
            Index::list(&booking.boards),
            booking.local_start,
            booking.local_end.unwrap_or("-".into()),
            booking.state.word().into(),
            booking.note.unwrap_or_default(),
        ]
    };
    let headings = ["ID", "USER", "GPU", "FROM", "TO", "STATE", "NOTE"].map(String::from);
    let rows: Vec<[String; 7]> =
        [headings].into_iter().chain(bookings.into_iter().map(cells)).collect();
    let widest =
        |column: usize| rows.iter().map(|row| table::width(&row[column])).max().unwrap_or(0);
    let columns = std::array::from_fn(|at| {
        if at == 0 { Column::Right(widest(at)) } else { Column::Left(widest(at)) }
    });
    ask::print(&rows.iter().map(|row| table::row(columns, row.each_ref())).collect::<String>())
}
