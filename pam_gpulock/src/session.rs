//! What the module does when a session opens and closes.

use std::fmt::Display;
use std::path::PathBuf;

use common::module_options::{OnError, Options};
use common::protocol::{Login, Request, Session, Welcome};
use common::{DEVICES, MARK, board_variables, client};
use nix::unistd::{User, geteuid};

use crate::steering;
use crate::sys::{Level, Pam};

pub fn open(pam: &mut Pam<'_>, arguments: &[String], silent: bool) {
    let (mut options, complaints) = Options::parse(arguments.iter().map(String::as_str));
    options.quiet |= silent;
    for complaint in complaints {
        pam.log(Level::Error, &complaint);
    }
    pam.mark_opened();
    let takes_board = takes_board(pam, &options);
    match user(pam, &options) {
        Ok(Some(user)) if takes_board => log_in(pam, &options, &user),
        Ok(Some(user)) => steering::offer(pam, &options.socket, &user),
        Err(UnknownUser(name)) if takes_board => {
            fail(pam, &options, &name, &"the user cannot be looked up")
        }
        Ok(None) | Err(_) => {}
    }
}

fn log_in(pam: &mut Pam<'_>, options: &Options, user: &User) {
    let name = &user.name;

    // In a stack that has the module twice, the second request is a repeat of the first.
    let uid = user.uid.as_raw();
    let earlier = pam.remembered().filter(|session| session.uid == uid);
    let session = earlier.unwrap_or_else(|| Session { uid, token: client::new_token() });
    let login = |left| Request::Login(Login::within(session.clone(), name.clone(), left));
    match client::call_with_retry(&socket(options), options.timeout, login) {
        Ok(Welcome::Untouched { reason }) => return debug(pam, options, &reason),
        Ok(Welcome::Export { devices, uuids, share, message }) => {
            debug(pam, options, &format!("{name} gets {DEVICES}={devices}"));
            export_boards(pam, &devices, &uuids.join(","));
            for (name, value) in common::share::changes(share, |name| pam.variable(name)) {
                value.inspect(|value| pam.export(name, value));
            }
            // A login without a board can be given one later, so it too must report its logout.
            pam.remember(session);
            tell(pam, options, &message);
        }
        Err(error) => fail(pam, options, name, &error),
    }
    steering::offer(pam, &options.socket, user);
}

fn export_boards(pam: &mut Pam<'_>, devices: &str, uuids: &str) {
    pam.export(MARK, devices);
    board_variables(devices, uuids).into_iter().for_each(|(name, value)| pam.export(name, value));
}

/// The user database has not found this name.
struct UnknownUser(String);

fn takes_board(pam: &Pam<'_>, options: &Options) -> bool {
    let service = pam.service().unwrap_or_default();
    let is_listed = options.services.contains(&service);
    if !is_listed {
        debug(pam, options, &format!("service {service} is not in services="));
    }
    is_listed
}

/// Returns `None` for a user whom the module leaves alone.
fn user(pam: &Pam<'_>, options: &Options) -> Result<Option<User>, UnknownUser> {
    // Root is how a broken machine gets mended: its login waits for neither a lookup nor the daemon.
    let name = pam.user().unwrap_or_default();
    match (name != "root").then(|| User::from_name(&name)) {
        Some(Ok(Some(user))) if !user.uid.is_root() => Ok(Some(user)),
        Some(Ok(Some(_))) | None => {
            debug(pam, options, "root is left untouched");
            Ok(None)
        }
        Some(_) => Err(UnknownUser(name)),
    }
}

fn debug(pam: &Pam<'_>, options: &Options, line: &str) {
    if options.debug {
        pam.log(Level::Debug, line);
    }
}

fn socket(options: &Options) -> PathBuf {
    let ours = client::socket_for_root(&options.socket);
    if geteuid().is_root() && ours.exists() { ours } else { options.socket.clone() }
}

fn fail(pam: &mut Pam<'_>, options: &Options, name: &str, why: &dyn Display) {
    pam.log(Level::Warning, &format!("no board for {name}: {why}"));
    if options.on_error == OnError::Hide {
        export_boards(pam, "", "");
        tell(pam, options, &format!("gpulock: the GPUs are hidden from this login: {why}"));
    }
}

/// Shows the line to an interactive login. It is empty for one who has chosen to get no board.
fn tell(pam: &Pam<'_>, options: &Options, line: &str) {
    if !options.quiet && !line.is_empty() {
        pam.show(&common::text::escape(line));
    }
}

pub fn close(pam: &mut Pam<'_>, arguments: &[String]) {
    let (options, _) = Options::parse(arguments.iter().map(String::as_str));
    let request = match pam.remembered() {
        Some(session) => Request::Logout(session),
        None if pam.was_opened() || !takes_board(pam, &options) => return,
        // JupyterHub closes a session on another handle than it opened it on, and does not exit.
        None => match user(pam, &options) {
            Ok(Some(user)) => Request::LogoutNewest { uid: user.uid.as_raw() },
            _ => return,
        },
    };
    // If this fails, the hold still ends with this process, or is reclaimed once it is idle.
    match client::call::<()>(&socket(&options), &request, options.timeout) {
        Err(error) => pam.log(Level::Warning, &format!("cannot report the logout: {error}")),
        Ok(()) => debug(pam, &options, "reported the logout"),
    }
}
