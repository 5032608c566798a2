//! Giving a session the library that steers its programs. This asks no daemon, and so never waits for one.

use std::env;
use std::ffi::CString;
use std::path::Path;

use common::steering::{self, INJECTION, LIBRARY, PLACEHOLDER, Published};
use common::{APPTAINER_DEVICES, DEVICES, MARK};
use nix::unistd::{Group, User, getgrouplist};

use crate::sys::Pam;

/// The packages put the library here.
const PACKAGED: &str = "/usr/lib/gpulock";

/// Exports the library to a user who is steered. A session that has no `CUDA_VISIBLE_DEVICES` also gets one.
pub fn offer(pam: &mut Pam<'_>, socket: &Path, user: &User) {
    // su and sudo lay PAM's variables over those that their caller has passed on.
    let theirs = |name| env::var_os(name).map(|value| value.to_string_lossy().into_owned());
    if !steering::is_ours(pam.variable(INJECTION).or(theirs(INJECTION)).as_deref()) {
        return;
    }
    // At boot, cron and users' services may start before the daemon has said whom it steers.
    let Some(published) = Published::read(socket) else {
        let library = format!("{PACKAGED}/{LIBRARY}");
        if Path::new(&library).exists() {
            pam.export(INJECTION, &library);
        }
        return;
    };
    let uid = user.uid.as_raw();
    let is_cpu = published.cpu.contains(&uid);
    if let Some(library) = published.library.as_ref().filter(|_| published.steers(uid))
        && (is_cpu || is_in_any(user, &published.groups))
    {
        pam.export(INJECTION, library);
        if pam.variable(DEVICES).is_none()
            && theirs(DEVICES).is_none_or(|it| Some(it) == theirs(MARK))
        {
            let devices = if is_cpu { "" } else { PLACEHOLDER };
            pam.export(DEVICES, devices);
            pam.export(MARK, devices);
            // Nothing inside Apptainer would give the number a board of the user's.
            pam.export(APPTAINER_DEVICES, "");
        }
    }
}

/// An empty list stands for everyone.
fn is_in_any(user: &User, groups: &[String]) -> bool {
    let is_member = || {
        let own = getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid).ok()?;
        let mut groups = groups.iter().filter_map(|name| Group::from_name(name).ok()?);
        Some(groups.any(|group| own.contains(&group.gid)))
    };
    groups.is_empty() || is_member() == Some(true)
}
