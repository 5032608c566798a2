//! `gpulock notify`: how the daemon has a user's own program run, once it has no rights but that user's. Standard input
//! has the program's path on one line, and then the notice.

use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};

use common::DEVICES;
use common::text::escape;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{User, getuid};

use crate::failure::Failure;

pub fn run() -> Result<(), Failure> {
    let input = io::read_to_string(io::stdin())?;
    let (program, notice) = input.split_once('\n').unwrap_or_default();
    let fields: serde_json::Value = serde_json::from_str(notice).map_err(io::Error::from)?;
    let mut command = Command::new(program);
    if let Ok(Some(User { name, dir, .. })) = User::from_uid(getuid()) {
        let _ = std::env::set_current_dir(&dir);
        command.env("HOME", dir).env("USER", &name).env("LOGNAME", name);
    }
    command.env("GPULOCK_MESSAGE", fields["message"].as_str().unwrap_or_default()).env(DEVICES, "");
    // What it leaves running must not keep a pipe of the daemon's open.
    let mut said =
        std::fs::File::from(memfd_create("said", MFdFlags::MFD_CLOEXEC).map_err(io::Error::from)?);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(said.try_clone()?);
    let status = command.spawn().and_then(|mut child| {
        let _ = child.stdin.take().map(|mut pipe| pipe.write_all(notice.as_bytes()));
        child.wait()
    });
    let mut text = Vec::new();
    said.rewind().and_then(|()| said.take(200).read_to_end(&mut text))?;
    let why = match status {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => format!("{status}. {}", escape(text.trim_ascii())),
        Err(error) => error.to_string(),
    };
    Err(Failure::Message(1, format!("{}: {}", escape(program), why.trim_end())))
}
