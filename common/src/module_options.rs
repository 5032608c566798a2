//! The arguments on the module's line in `/etc/pam.d`, which the module and `doctor` both read.

use std::path::PathBuf;
use std::time::Duration;

use crate::{duration, text};

/// `remote` is the service of `login -h`, which Tailscale SSH and telnetd run.
pub const DEFAULT_SERVICES: [&str; 3] = ["sshd", "login", "remote"];

/// A typing slip such as `timeout=500m` must not let a stopped daemon keep people out for hours.
const MAX_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    /// The module leaves `CUDA_VISIBLE_DEVICES` alone.
    Ignore,
    /// The module sets `CUDA_VISIBLE_DEVICES` to the empty string.
    Hide,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Options {
    pub services: Vec<String>,
    pub timeout: Duration,
    pub on_error: OnError,
    pub quiet: bool,
    pub debug: bool,
    pub socket: PathBuf,
}

#[derive(Debug, thiserror::Error)]
enum OptionError {
    #[error("it names no service")]
    NoService,
    #[error(transparent)]
    Duration(#[from] duration::DurationError),
    #[error("the timeout is from 1ms to 30s")]
    Timeout,
    #[error("on_error is ignore or hide")]
    OnError,
    #[error("the path must be absolute")]
    RelativePath,
    #[error("there is no such option")]
    Unknown,
}

impl Options {
    /// Returns the options, and a complaint for the log about each bad argument, which is skipped.
    pub fn parse<'a>(arguments: impl IntoIterator<Item = &'a str>) -> (Self, Vec<String>) {
        let mut options = Options {
            services: DEFAULT_SERVICES.map(String::from).into(),
            timeout: Duration::from_millis(500),
            on_error: OnError::Ignore,
            quiet: false,
            debug: false,
            socket: crate::DEFAULT_SOCKET.into(),
        };
        let mut complaints = Vec::new();
        for argument in arguments {
            if let Err(why) = options.set(argument) {
                complaints.push(format!("skipping option {}: {why}", text::quote(argument)));
            }
        }
        (options, complaints)
    }

    fn set(&mut self, argument: &str) -> Result<(), OptionError> {
        match argument.split_once('=') {
            None if argument == "quiet" => self.quiet = true,
            None if argument == "debug" => self.debug = true,
            Some(("services", "")) => return Err(OptionError::NoService),
            // libpam puts the service's name in lower case.
            Some(("services", list)) => {
                self.services = list.split(',').map(|name| name.trim().to_lowercase()).collect();
            }
            Some(("timeout", value)) => match duration::parse(value)? {
                timeout if timeout.is_zero() || timeout > MAX_TIMEOUT => {
                    return Err(OptionError::Timeout);
                }
                timeout => self.timeout = timeout,
            },
            Some(("on_error", "ignore")) => self.on_error = OnError::Ignore,
            Some(("on_error", "hide")) => self.on_error = OnError::Hide,
            Some(("on_error", _)) => return Err(OptionError::OnError),
            Some(("socket", path)) if path.starts_with('/') => self.socket = path.into(),
            Some(("socket", _)) => return Err(OptionError::RelativePath),
            _ => return Err(OptionError::Unknown),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_is_read() {
        let line = "services=sshd,XRDP timeout=2s on_error=hide quiet debug socket=/tmp/s";
        let expected = Options {
            services: vec!["sshd".into(), "xrdp".into()],
            timeout: Duration::from_secs(2),
            on_error: OnError::Hide,
            quiet: true,
            debug: true,
            socket: "/tmp/s".into(),
        };
        assert_eq!(Options::parse(line.split(' ')), (expected, vec![]));
    }

    #[test]
    fn a_bad_option_is_reported_and_leaves_the_default() {
        let bad = [
            "timeout=500",
            "timeout=500m",
            "timeout=0",
            "on_error=deny",
            "socket=s",
            "services=",
            "loud",
        ];
        let (options, complaints) = Options::parse(bad);
        assert_eq!(options, Options::parse([]).0);
        assert_eq!(complaints.len(), bad.len());
        for (complaint, argument) in complaints.iter().zip(bad) {
            assert!(complaint.contains(argument), "{complaint}");
        }
    }
}
