//! `gpulock prefs`.

use std::path::Path;

use common::SENDMAIL;
use common::protocol::{Prefs, PrefsChange, Request};
use common::text::{quote, switch};

use crate::failure::{Failure, say};
use crate::{ask, users};

pub fn run(
    socket: &Path,
    user: Option<String>,
    pairs: Vec<(String, String)>,
) -> Result<(), Failure> {
    let change = parse(pairs)?;
    let sets_address = change.email.as_ref().is_some_and(|address| !address.is_empty());
    let uid = user.map(|user| users::uid_of(socket, &user)).transpose()?;
    if uid == Some(0) && change.login.is_some() {
        return Err(Failure::usage("root's logins are always left untouched, and take no board"));
    }
    let request = match uid {
        Some(uid) => Request::PrefsOf { uid, change },
        None => Request::Prefs(change),
    };
    let prefs: Prefs = ask::change(socket, &request)?;
    if sets_address && !Path::new(SENDMAIL).exists() {
        say(&format!(
            "this server has no {SENDMAIL}, so no mail will come until an administrator installs one."
        ));
    }
    let login = prefs.login_word();
    ask::print(&format!("login={login}\nemail={}\n", prefs.email.unwrap_or_default()))
}

fn parse(pairs: Vec<(String, String)>) -> Result<PrefsChange, Failure> {
    let mut change = PrefsChange::default();
    for (key, value) in pairs {
        match key.to_lowercase().as_str() {
            "login" => {
                change.cpu = value.eq_ignore_ascii_case("cpu");
                let login = if change.cpu { Some(false) } else { switch(&value) };
                let neither =
                    || Failure::usage(format!("login is on, cpu or off, not {}", quote(&value)));
                change.login = Some(login.ok_or_else(neither)?);
            }
            "email" => change.email = Some(value),
            _ => return Err(Failure::usage(format!("{} is neither login nor email", quote(&key)))),
        }
    }
    Ok(change)
}
