//! Telling a user something: on their terminals, by mail, and through `notify.command`.
//!
//! Each user has a lane for each of the three, so one that is slow or fails delays nothing else.

mod mail;
mod program;
mod terminals;

use std::sync::Arc;

use common::{Index, Uid};
use serde::Serialize;

use crate::lanes::{Lane, Lanes};
use crate::limits::Quota;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Turn,
    Ending,
    Ended,
    Reclaimed,
    /// Someone is on the user's board.
    Intruded,
    /// The user is on someone's board.
    Intruding,
    /// An administrator has ended the user's holds on a board.
    Forced,
    Blocked,
    /// The driver asks for a reset or the like.
    Recovery,
    Lost,
    Xid,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Channel {
    Terminals,
    Mail,
    Command,
}

/// As `notify.command` reads it.
#[derive(Debug, Serialize)]
pub struct Notice {
    pub version: u32,
    pub notice: Kind,
    pub time: String,
    pub host: String,
    pub user: String,
    pub uid: Uid,
    pub email: Option<String>,
    pub boards: Vec<Index>,
    /// One line, with nothing in it that a terminal would act on.
    pub message: String,
}

#[derive(Default)]
pub struct Post {
    lanes: Lanes,
    /// Beyond this a user's notices are dropped.
    pending: Quota,
}

impl Post {
    /// Never waits. `ran` hears how the command went.
    pub fn send(
        &'static self,
        notice: Notice,
        command: Vec<String>,
        ran: impl FnOnce(Result<(), String>) + Send + 'static,
    ) {
        let notice = Arc::new(notice);
        self.by(Channel::Terminals, &notice, terminals::write);
        if notice.email.is_some() {
            self.by(Channel::Mail, &notice, |notice| {
                if let Err(why) = mail::send(notice) {
                    log::warn!("no mail was sent to {}: {why}", notice.user);
                }
            });
        }
        if !command.is_empty() {
            self.by(Channel::Command, &notice, move |notice| {
                let line = serde_json::to_string(notice).expect("a notice has only string keys");
                ran(program::run(&command, &(line + "\n")));
            });
        }
    }

    fn by(
        &'static self,
        channel: Channel,
        notice: &Arc<Notice>,
        deliver: impl FnOnce(&Notice) + Send + 'static,
    ) {
        let Some(ticket) = self.pending.take(notice.uid) else {
            return log::warn!("{} has too many notices under way; one is dropped", notice.user);
        };
        let notice = Arc::clone(notice);
        self.lanes.run(Lane::Notices(notice.uid, channel), move || {
            deliver(&notice);
            drop(ticket);
        });
    }
}
