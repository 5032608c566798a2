//! Catching what users are told.

use serde_json::Value;

use super::{Host, until};

/// This line of configuration keeps each notice in a file.
pub const KEEP_NOTICES: &str = "notify.command = ['/bin/sh', '-c', 'cat >> /var/log/notices']";

impl Host {
    /// Returns the notices of one kind.
    pub fn notices(&self, kind: &str) -> Vec<Value> {
        let all = self.log("notices");
        let notices = all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        notices.filter(|notice| notice["notice"] == kind).collect()
    }

    /// Waits for a notice, and returns its message.
    #[track_caller]
    pub fn told(&self, user: &str, kind: &str) -> String {
        let find = || self.notices(kind).into_iter().rfind(|notice| notice["user"] == user);
        until(find, Option::is_some).unwrap()["message"].as_str().unwrap().into()
    }

    /// Waits for a notice that has `part` in its message. Others of its kind may come before or after it.
    #[track_caller]
    pub fn await_told(&self, user: &str, kind: &str, part: &str) {
        let theirs =
            || Vec::from_iter(self.notices(kind).into_iter().filter(|it| it["user"] == user));
        until(theirs, |all| all.iter().any(|it| it["message"].as_str().unwrap().contains(part)));
    }
}
