//! Rootless Podman has no daemon before which a proxy could stand. So `nvidia.com/gpu=all` is rewritten where gpulock
//! sees the command: at a prompt, and as a job's.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;

use common::UUIDS;

use crate::failure::Failure;
use crate::{environment, run};

const PODMAN: &str = "podman";
const KIND: &str = "nvidia.com/gpu=";

/// Returns a program's arguments, with these boards in place of `all` if it is Podman.
pub fn confine(program: &OsStr, arguments: &[OsString], uuids: &[String]) -> Vec<OsString> {
    if run::name_of(program) != PODMAN {
        return arguments.into();
    }
    let (all, mut confined) = (format!("{KIND}all"), Vec::<OsString>::new());
    for word in arguments {
        let is_all = *word == *format!("--device={all}")
            || (*word == *all && confined.pop_if(|last| last == "--device").is_some());
        match is_all {
            true => confined.extend(uuids.iter().map(|it| format!("--device={KIND}{it}").into())),
            false => confined.push(word.clone()),
        }
    }
    confined
}

/// This is what the shell hook runs for `podman`.
pub fn run(arguments: Vec<OsString>) -> Result<(), Failure> {
    let confined = environment::variable(UUIDS).map(|list| {
        let uuids = Vec::from_iter(list.split_terminator(',').map(String::from));
        match confine(PODMAN.as_ref(), &arguments, &uuids) {
            confined if uuids.is_empty() && confined != arguments => Err(Failure::Message(
                125,
                "this shell has no GPU. 'gpulock run -- podman …' waits for one.".into(),
            )),
            confined => Ok(confined),
        }
    });
    let error = Command::new(PODMAN).args(confined.transpose()?.unwrap_or(arguments)).exec();
    Err(run::cannot_run(PODMAN.as_ref(), &error))
}
