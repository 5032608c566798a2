//! `gpulock login`: does for one command what the PAM module does for a session.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use common::protocol::{Login, Request, Session, Welcome};
use common::text::escape;
use common::{MARK, board_variables, client};

use crate::ask::TIMEOUT;
use crate::failure::{Failure, say};
use crate::{run, steering};

/// Runs the command, whatever the daemon says. The hold is this process's, which becomes the command.
pub fn run(socket: &Path, words: &[OsString]) -> Result<(), Failure> {
    let (program, arguments) = words.split_first().expect("clap requires a command");
    run::check(program)?;
    let session = Session { uid: nix::unistd::getuid().as_raw(), token: client::new_token() };
    let name = Path::new(program).file_name().unwrap_or(program).to_string_lossy();
    let request = |left| {
        let login = Login::within(session.clone(), String::new(), left);
        Request::Login(Login { program: Some(name.to_string()), ..login })
    };
    let mut command = Command::new(program);
    let devices = match client::call_with_retry(socket, TIMEOUT, request) {
        Ok(Welcome::Untouched { .. }) => None,
        Ok(Welcome::Export { devices, uuids, share, message }) => {
            run::set_for_share(&mut command, share, crate::environment::variable);
            if !message.is_empty() {
                eprintln!("{}", escape(message));
            }
            Some((devices, uuids.join(",")))
        }
        Err(error) => {
            say(&format!("the GPUs are hidden from this login: {error}"));
            Some(Default::default())
        }
    };
    if let Some((devices, uuids)) = devices {
        command.envs(board_variables(&devices, &uuids)).env(MARK, &devices);
    }
    steering::pass_on(command.args(arguments), socket);
    Err(run::cannot_run(program, &command.exec()))
}
