//! Reading our own variables.

use std::env;

pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into())
}
