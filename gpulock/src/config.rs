//! The sections of the configuration that `serve` and `fleet` go by.

use std::io::{ErrorKind, Read};
use std::path::Path;

use common::lab_config::{Fleet, Serve};
use common::text;
use serde::Deserialize;

use crate::failure::Failure;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    pub serve: Serve,
    pub fleet: Fleet,
}

/// The file need not exist.
pub fn read(path: &Path) -> Result<Config, Failure> {
    let blame = |why: String| Failure::Said(1, text::escape(format!("{}: {why}", path.display())));
    let mut bytes = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(1 << 20).read_to_end(&mut bytes)) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(blame(error.to_string())),
        _ => {}
    }
    let text =
        text::decode(&bytes).map_err(|line| blame(format!("line {line}: not UTF-8 text")))?;
    toml::from_str(&text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        blame(format!(
            "line {}: {}",
            before.split(|byte| *byte == b'\n').count(),
            error.message().trim_end()
        ))
    })
}
