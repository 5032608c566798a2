//! `gpulock prefs`.

use std::path::Path;

use common::SENDMAIL;
use common::protocol::{Prefs, Request};
use common::text::{quote, switch};

use crate::ask;
use crate::failure::{Failure, say};

pub fn run(
    socket: &Path,
    _user: Option<String>,
    changes: Vec<(String, String)>,
) -> Result<(), Failure> {
    let (mut login, mut email) = (None, None);
    for (key, value) in changes {
        match key.to_lowercase().as_str() {
            "login" => {
                let neither =
                    || Failure::usage(format!("login is on or off, not {}", quote(&value)));
                login = Some(switch(&value).ok_or_else(neither)?);
            }
            "email" => email = Some(value),
            _ => return Err(Failure::usage(format!("{} is neither login nor email", quote(&key)))),
        }
    }
    let sets_address = email.as_ref().is_some_and(|address| !address.is_empty());
    let prefs: Prefs = ask::change(socket, &Request::Prefs { login, email })?;
    if sets_address && !Path::new(SENDMAIL).exists() {
        say(&format!(
            "this server has no {SENDMAIL}, so no mail will come until an administrator installs one."
        ));
    }
    let login = if prefs.login { "on" } else { "off" };
    ask::print(&format!("login={login}\nemail={}\n", prefs.email.unwrap_or_default()))
}
