//! Leaving a message for the bash through which sshd runs a command, since sshd shows the module's
//! own message only to interactive logins.
//!
//! `BASH_ENV` will not do, because that bash reads its bashrc instead. An exported function does
//! reach it, and leaves `BASH_ENV` to the user.

use nix::unistd::User;

use crate::sys::Pam;

const SCRIPT: &str = include_str!("../../etc/shell/no-board.sh");
/// bash imports this variable as a function named `[`.
const FUNCTION: &str = "BASH_FUNC_[%%";
const MESSAGE: &str = "GPULOCK_MESSAGE";

pub fn leave_message(pam: &mut Pam<'_>, user: &User, message: &str) {
    // Any other shell would pass the function on to its children.
    if !pam.is_ssh() || !user.shell.ends_with("bash") {
        return;
    }
    if let Some(definition) = SCRIPT.find("() {").and_then(|start| SCRIPT.get(start..)) {
        pam.export(MESSAGE, &common::text::escape(message));
        pam.export(FUNCTION, definition.trim_end());
    }
}
