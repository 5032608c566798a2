//! What someone could have right now, in words. The page and `top` lead with that.

use common::duration::{brief, in_sentence};
use common::outlook::{Opening, Outlook, Way};
use common::status::{DriverState, Status};
use common::{Index, size};
use serde::Serialize;

use crate::status::{in_runs, model};
use crate::work;

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Offer {
    pub what: String,
    /// This command asks for it.
    pub how: Option<String>,
}

fn offer(what: String, options: &str) -> Offer {
    Offer { what, how: Some(format!("gpulock run {options}-- COMMAND")) }
}

/// Returns when a whole board can be had, and then the other ways to start now.
pub fn of(status: &Status, outlook: &Outlook) -> Vec<Offer> {
    if status.driver.state != DriverState::Ready {
        return vec![Offer { what: "Nothing can be had without the driver.".into(), how: None }];
    }
    let in_words = |Opening { way, boards }: &Opening| {
        let list = in_runs(boards);
        let (what, options) = match *way {
            Way::Free => return by_model(status, boards),
            Way::Preempting => {
                (format!("GPU {list}, once a preemptible job has been stopped."), "".into())
            }
            Way::Reclaiming => (format!("GPU {list}, unless its idle holder is back."), "".into()),
            Way::Share(room) => (
                format!("A share of up to {} of GPU {list}.", size::at_most(room)),
                "--gpu-memory SIZE ".into(),
            ),
            Way::Within(seconds) => {
                let time = in_sentence(seconds - seconds % 60);
                (format!("GPU {list}, for a job of up to {time}."), format!("--time {time} "))
            }
            Way::Preemptible => {
                (format!("GPU {list}, until it is wanted."), "--preemptible ".into())
            }
        };
        vec![offer(what, &options)]
    };
    let is_plain = |it: &Opening| matches!(it.way, Way::Free | Way::Preempting | Way::Reclaiming);
    let later = (!outlook.openings.iter().any(is_plain)).then(|| later(status, outlook));
    later.into_iter().chain(outlook.openings.iter().flat_map(in_words)).collect()
}

fn by_model(status: &Status, free: &[Index]) -> Vec<Offer> {
    let mut models: Vec<(&str, Vec<Index>)> = Vec::new();
    for board in status.boards.iter().filter(|board| free.contains(&board.index)) {
        let name = model(board.name.as_deref().unwrap_or("GPU"));
        match models.iter_mut().find(|(other, _)| *other == name) {
            Some((_, boards)) => boards.push(board.index),
            None => models.push((name, vec![board.index])),
        }
    }
    let is_choice = models.len() > 1;
    let in_words = |(name, boards): (&str, Vec<Index>)| {
        let options = if is_choice { format!("--gpu {} ", boards[0]) } else { String::new() };
        offer(format!("{} × {name}, free: GPU {}.", boards.len(), in_runs(&boards)), &options)
    };
    models.into_iter().map(in_words).collect()
}

fn later(status: &Status, outlook: &Outlook) -> Offer {
    let next = match outlook.next {
        // Those who wait are ahead of anyone who has had more than they.
        Some((seconds, board)) => {
            let hedge = if status.queue.is_empty() { "" } else { " at the earliest" };
            format!("A new job would get GPU {board} in {}{hedge}.", brief(seconds))
        }
        None => "No start is known for a new job.".into(),
    };
    let ahead = match work::waiting(status) {
        0 => "Nobody waits.".into(),
        1 => "1 request waits.".into(),
        count => format!("{count} requests wait."),
    };
    Offer {
        what: format!("Nothing is free. {next} {ahead}"),
        how: Some("gpulock submit -- COMMAND".into()),
    }
}
