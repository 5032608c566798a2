//! `gpulock prefs`.

use std::path::{self, Path};
use std::{env, io};

use common::SENDMAIL;
use common::protocol::{Prefs, PrefsChange, Request};
use common::text::{escape, quote, switch};

use crate::failure::{Failure, say};
use crate::{ask, run, users};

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
    let notify = prefs.notify.map(|it| format!("notify={}\n", escape(it))).unwrap_or_default();
    ask::print(&format!("login={login}\nemail={}\n{notify}", prefs.email.unwrap_or_default()))
}

/// Returns a program's whole path, or nothing for nothing. Only bash expands a `~` after an equals sign.
fn program(typed: &str) -> Result<String, Failure> {
    if typed.is_empty() {
        return Ok(String::new());
    }
    let home = typed.strip_prefix("~/").zip(env::home_dir()).map(|(rest, home)| home.join(rest));
    let found =
        run::find(home.as_deref().unwrap_or(Path::new(typed)).as_os_str()).map_err(io::Error::from);
    let path = found.and_then(path::absolute).map_err(|error| {
        Failure::usage(format!(
            "notify is one program that you can run, without arguments. {}: {error}",
            quote(typed)
        ))
    })?;
    Ok(path.to_string_lossy().into())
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
            "notify" => change.notify = Some(program(&value)?),
            _ => {
                return Err(Failure::usage(format!(
                    "{} is not login, email or notify",
                    quote(&key)
                )));
            }
        }
    }
    Ok(change)
}
