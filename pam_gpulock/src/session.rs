//! What the module does when a session opens and closes.

use std::time::Duration;

use common::client;
use common::module_options::{OnError, Options};
use common::protocol::{Login, Request, Session, Welcome};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::User;

use crate::sys::{Level, Pam};

const DEVICES: &str = "CUDA_VISIBLE_DEVICES";

pub fn open(pam: &mut Pam<'_>, arguments: &[String], silent: bool) {
    let (options, complaints) = Options::parse(arguments.iter().map(String::as_str));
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
    let Some(user) = pam.user().and_then(|name| User::from_name(&name).ok().flatten()) else {
        return pam.log(Level::Error, "cannot tell who is logging in");
    };
    // Root is how a broken machine gets mended: its login never waits for the daemon.
    if user.uid.is_root() {
        return debug(pam, "root is left untouched");
    }

    // In a stack that has the module twice, the second request is a repeat of the first.
    let uid = user.uid.as_raw();
    let earlier = pam.remembered().filter(|session| session.uid == uid);
    let session = earlier.unwrap_or_else(|| Session { uid, token: new_token() });
    let login = |left: Duration| {
        // The rest of the time is for the answer to arrive.
        let wait_ms = (left.as_millis() * 7 / 10) as u64;
        Request::Login(Login { session: session.clone(), user: user.name.clone(), wait_ms })
    };
    let message = match client::call_patiently(&options.socket, options.timeout, login) {
        Ok(Welcome::Untouched { reason }) => return debug(pam, &reason),
        Ok(Welcome::Export { devices, message }) => {
            debug(pam, &format!("{} gets {DEVICES}={devices}", user.name));
            pam.export(DEVICES, &devices);
            pam.export("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
            if !devices.is_empty() {
                pam.remember(session);
            }
            message
        }
        Err(error) => {
            pam.log(Level::Warning, &format!("no board for {}: {error}", user.name));
            match options.on_error {
                OnError::Ignore => return,
                OnError::Hide => pam.export(DEVICES, ""),
            }
            format!("gpulock: the GPUs are hidden from this login: {error}")
        }
    };
    if !options.quiet && !silent {
        pam.show(&common::text::escape(message));
    }
}

pub fn close(pam: &mut Pam<'_>, arguments: &[String]) {
    let Some(session) = pam.remembered() else { return };
    let (options, _) = Options::parse(arguments.iter().map(String::as_str));
    // Nothing is lost if this fails: the hold also ends with this process.
    match client::call::<()>(&options.socket, &Request::Logout(session), options.timeout) {
        Err(error) => pam.log(Level::Warning, &format!("cannot report the logout: {error}")),
        Ok(()) if options.debug => pam.log(Level::Debug, "reported the logout"),
        Ok(()) => {}
    }
}

/// Differs between any two sessions that are open at once: 22 bits of pid, then microseconds.
fn new_token() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default();
    ((now.as_micros() as u64) << 22) | u64::from(std::process::id())
}
