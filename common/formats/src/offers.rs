//! What someone could have right now, which is what the page and `top` lead with.

use common::duration::{brief, in_sentence};
use common::size;
use common::status::{BoardStatus, DriverState, State, Status};
use serde::Serialize;

use crate::status::{in_runs, model};
use crate::timeline;

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Offer {
    pub what: String,
    /// This command asks for it.
    pub how: Option<String>,
}

fn offer(what: String, options: &str) -> Offer {
    Offer { what, how: Some(format!("gpulock run {options}-- COMMAND")) }
}

fn list(boards: &[&BoardStatus]) -> String {
    in_runs(&Vec::from_iter(boards.iter().map(|board| board.index)))
}

/// Returns the best first. There is always one, if only to say that there is nothing.
pub fn of(status: &Status) -> Vec<Offer> {
    if status.driver.state != DriverState::Ready {
        return vec![Offer { what: "Nothing can be had without the driver.".into(), how: None }];
    }
    let is_reserved = |board: &BoardStatus| {
        let mut reserved =
            status.reservation.iter().flat_map(|it| it.boards.iter().chain(&it.awaited));
        board.kept_for.is_some() || reserved.any(|index| *index == board.index)
    };
    let is_open = |board: &&BoardStatus| {
        board.state == State::Shared && board.booking.is_none() && !is_reserved(board)
    };
    let rooms =
        status.boards.iter().filter(is_open).filter_map(|board| Some((board.room?, board.index)));
    // Less than this would hold no model.
    let share = rooms.max().filter(|(room, _)| *room >= 1024).map(|(room, board)| {
        offer(
            format!("A share of up to {} of GPU {board}.", size::at_most(room)),
            "--gpu-memory SIZE ",
        )
    });

    let is_set_aside = |it: &&BoardStatus| {
        it.state == State::Free
            && !status.free.contains(&it.index)
            && (it.reason.is_none() || it.slurm)
    };
    let set_aside = Vec::from_iter(status.boards.iter().filter(is_set_aside));
    let backfill =
        status.reservation.as_ref().and_then(|it| it.backfill_seconds).and_then(|seconds| {
            let boards = Vec::from_iter(
                set_aside.iter().copied().filter(|it| is_reserved(it) && it.booking.is_none()),
            );
            let time = in_sentence(seconds);
            (!boards.is_empty()).then(|| {
                offer(
                    format!("GPU {}, for a job of up to {time}.", list(&boards)),
                    &format!("--time {time} "),
                )
            })
        });
    let until_booked =
        set_aside.iter().filter(|it| !is_reserved(it) && !it.slurm).filter_map(|board| {
            let booking = status.bookings.iter().find(|it| Some(it.id) == board.booking)?;
            let left = timeline::seconds_until(status, &booking.start).filter(|left| *left > 0)?;
            Some((left, board.index))
        });
    let until_booked = until_booked.max().map(|(left, board)| {
        offer(format!("GPU {board}, for a job that ends within {}.", brief(left)), "--time TIME ")
    });
    let borrowed = (!set_aside.is_empty())
        .then(|| offer(format!("GPU {}, until it is wanted.", list(&set_aside)), "--preemptible "));

    let offers = Vec::from_iter(
        free_by_model(status)
            .chain([share, backfill, until_booked, borrowed].into_iter().flatten()),
    );
    if offers.is_empty() { vec![nothing(status)] } else { offers }
}

fn free_by_model(status: &Status) -> impl Iterator<Item = Offer> {
    let mut models: Vec<(&str, Vec<&BoardStatus>)> = Vec::new();
    for board in status.boards.iter().filter(|board| status.free.contains(&board.index)) {
        let name = model(board.name.as_deref().unwrap_or("GPU"));
        match models.iter_mut().find(|(other, _)| *other == name) {
            Some((_, boards)) => boards.push(board),
            None => models.push((name, vec![board])),
        }
    }
    let is_choice = models.len() > 1;
    models.into_iter().map(move |(name, boards)| {
        let options = if is_choice { format!("--gpu {} ", boards[0].index) } else { String::new() };
        offer(format!("{} × {name}, free: GPU {}.", boards.len(), list(&boards)), &options)
    })
}

fn nothing(status: &Status) -> Offer {
    let ends = status
        .boards
        .iter()
        .filter_map(|board| Some((timeline::held_for(status, board)?, board.index)));
    let next = ends
        .min()
        .map(|(left, board)| format!(" The first known end is GPU {board}'s, in {}.", brief(left)));
    let ahead = match status.queue.len() {
        0 => "Nobody waits.".into(),
        1 => "1 request waits.".into(),
        count => format!("{count} requests wait."),
    };
    Offer {
        what: format!("Nothing is free. {ahead}{}", next.unwrap_or_default()),
        how: Some("gpulock submit -- COMMAND".into()),
    }
}
