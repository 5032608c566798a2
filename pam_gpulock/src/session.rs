//! What the module does when a session opens and closes.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use common::module_options::{OnError, Options};
use common::protocol::{Login, Request, Session, Welcome};
use common::{BY_BUS, DEVICES, MARK, ORDER, client};
use nix::unistd::{User, geteuid};

use crate::sys::{Level, Pam};

pub fn open(pam: &mut Pam<'_>, arguments: &[String], silent: bool) {
    let (mut options, complaints) = Options::parse(arguments.iter().map(String::as_str));
    options.quiet |= silent;
    for complaint in complaints {
        pam.log(Level::Error, &complaint);
    }
    let debug = |pam: &Pam<'_>, line: &str| {
        if options.debug {
            pam.log(Level::Debug, line);
        }
    };
    let service = pam.service().unwrap_or_default();
    if !options.services.contains(&service) {
        return debug(pam, &format!("service {service} is not in services="));
    }
    // Root is how a broken machine gets mended: its login waits for neither a lookup nor the daemon.
    let name = pam.user().unwrap_or_default();
    let user = match (name != "root").then(|| User::from_name(&name)) {
        Some(Ok(Some(user))) if !user.uid.is_root() => user,
        Some(Ok(Some(_))) | None => return debug(pam, "root is left untouched"),
        Some(_) => return fail(pam, &options, &name, &"the user cannot be looked up"),
    };

    // In a stack that has the module twice, the second request is a repeat of the first.
    let uid = user.uid.as_raw();
    let earlier = pam.remembered().filter(|session| session.uid == uid);
    let session = earlier.unwrap_or_else(|| Session { uid, token: client::new_token() });
    let login = |left: Duration| {
        // The rest of the time is for the answer to arrive.
        let wait_ms = (left.as_millis() * 7 / 10) as u64;
        Request::Login(Login { session: session.clone(), user: user.name.clone(), wait_ms })
    };
    match client::call_patiently(&socket(&options), options.timeout, login) {
        Ok(Welcome::Untouched { reason }) => debug(pam, &reason),
        Ok(Welcome::Export { devices, message }) => {
            debug(pam, &format!("{name} gets {DEVICES}={devices}"));
            pam.export(DEVICES, &devices);
            pam.export(MARK, &devices);
            pam.export(ORDER, BY_BUS);
            if !devices.is_empty() {
                pam.remember(session);
            }
            tell(pam, &options, &message);
        }
        Err(error) => fail(pam, &options, &name, &error),
    }
}

fn socket(options: &Options) -> PathBuf {
    let ours = client::socket_for_root(&options.socket);
    if geteuid().is_root() && ours.exists() { ours } else { options.socket.clone() }
}

fn fail(pam: &mut Pam<'_>, options: &Options, user: &str, why: &dyn Display) {
    pam.log(Level::Warning, &format!("no board for {user}: {why}"));
    if options.on_error == OnError::Hide {
        pam.export(DEVICES, "");
        pam.export(MARK, "");
        tell(pam, options, &format!("gpulock: the GPUs are hidden from this login: {why}"));
    }
}

fn tell(pam: &Pam<'_>, options: &Options, line: &str) {
    if !options.quiet {
        pam.show(&common::text::escape(line));
    }
}

pub fn close(pam: &mut Pam<'_>, arguments: &[String]) {
    let Some(session) = pam.remembered() else { return };
    let (options, _) = Options::parse(arguments.iter().map(String::as_str));
    // Nothing is lost if this fails: the hold also ends with this process.
    match client::call::<()>(&socket(&options), &Request::Logout(session), options.timeout) {
        Err(error) => pam.log(Level::Warning, &format!("cannot report the logout: {error}")),
        Ok(()) if options.debug => pam.log(Level::Debug, "reported the logout"),
        Ok(()) => {}
    }
}
