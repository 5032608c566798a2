//! Telling a user something: on their terminals, by mail, through `notify.command`, and through their own program.
//!
//! Each user has a lane for each of the four, so one that is slow or fails delays nothing else.

mod mail;
mod program;
mod terminals;

use std::sync::Arc;

use common::{Index, Uid};
pub use program::RunError;
use serde::Serialize;

use crate::throttle::{Lanes, Quota};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Channel {
    Terminals,
    Mail,
    Command,
    Own,
}

/// A notice in words. `notify.command` reads it as JSON.
#[derive(Debug, Serialize)]
pub struct Message {
    pub version: u32,
    pub notice: &'static str,
    #[serde(skip)]
    pub headline: &'static str,
    pub time: String,
    pub host: String,
    pub user: String,
    pub uid: Uid,
    pub email: Option<String>,
    pub boards: Vec<Index>,
    /// These are the id and the name of the job that it is about.
    pub job: Option<String>,
    pub name: Option<String>,
    /// This is one line, with nothing in it that a terminal would act on.
    pub message: String,
}

impl Message {
    fn line(&self) -> String {
        serde_json::to_string(self).expect("a notice has only string keys") + "\n"
    }
}

#[derive(Default)]
pub struct Notifier {
    lanes: Lanes<(Uid, Channel)>,
    /// A user's notices beyond this quota are dropped.
    pending: Quota,
}

impl Notifier {
    /// Sends a notice by each channel, and never waits. `own` runs the user's program on a line. `ran` is told how
    /// the command went.
    pub fn send(
        &'static self,
        notice: Message,
        command: Vec<String>,
        own: Option<impl FnOnce(Uid, &str) -> Result<(), String> + Send + 'static>,
        ran: impl FnOnce(Result<(), RunError>) + Send + 'static,
    ) {
        let notice = Arc::new(notice);
        self.by(Channel::Terminals, &notice, |it| terminals::write(it.uid, &it.message));
        if let Some(run) = own {
            self.by(Channel::Own, &notice, |notice| {
                if let Err(why) = run(notice.uid, &notice.line()) {
                    log::warn!("the notify program of {} has failed: {why}", notice.user);
                    terminals::write(notice.uid, &format!("your notify program has failed: {why}"));
                }
            });
        }
        if notice.email.is_some() {
            self.by(Channel::Mail, &notice, |notice| {
                if let Err(why) = mail::send(notice) {
                    log::warn!("no mail was sent to {}: {why}", notice.user);
                }
            });
        }
        if !command.is_empty() {
            self.by(Channel::Command, &notice, move |notice| {
                ran(program::run(&command, &notice.line()))
            });
        }
    }

    fn by(
        &'static self,
        channel: Channel,
        notice: &Arc<Message>,
        deliver: impl FnOnce(&Message) + Send + 'static,
    ) {
        let Some(permit) = self.pending.take(notice.uid) else {
            return log::warn!("{} has too many notices under way; one is dropped", notice.user);
        };
        let notice = Arc::clone(notice);
        self.lanes.run((notice.uid, channel), move || {
            deliver(&notice);
            drop(permit);
        });
    }
}
