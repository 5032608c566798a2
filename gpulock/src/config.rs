//! The sections of the configuration that `serve` and `fleet` go by.

use std::path::Path;

use formats::lab::{Fleet, Serve};
use serde::Deserialize;

use crate::failure::Failure;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    pub serve: Serve,
    pub fleet: Fleet,
}

/// Reads the configuration from a file, which need not exist.
pub fn read(path: &Path) -> Result<Config, Failure> {
    formats::config::load_or_default(path).map_err(|error| Failure::Message(1, error.to_string()))
}
