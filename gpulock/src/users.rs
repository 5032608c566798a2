//! The user whom `--user` names.

use std::path::Path;

use common::Uid;
use common::text::quote;
use nix::unistd::User;

use crate::failure::Failure;
use crate::jobs;

/// Takes a name or a uid. An account that has been removed is still known by the name on its jobs.
pub fn uid_of(socket: &Path, user: &str) -> Result<Uid, Failure> {
    let user = user.trim();
    let named = User::from_name(user).ok().flatten().map(|user| user.uid.as_raw());
    let on_jobs = || {
        let all = jobs::list::all_jobs(socket, true, None).ok()?;
        all.into_iter().rfind(|job| job.user == user).map(|job| job.uid)
    };
    (named.or(user.parse().ok()).or_else(on_jobs))
        .ok_or_else(|| Failure::usage(format!("there is no user {}", quote(user))))
}
