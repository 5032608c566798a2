//! The sections of the configuration that the command line goes by. The daemon only checks them.

use serde::{Deserialize, Serialize};

pub const PORT: u16 = 9566;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [serve] section")]
pub struct Serve {
    pub listen: std::net::SocketAddr,
}

impl Default for Serve {
    fn default() -> Self {
        Serve { listen: ([127, 0, 0, 1], PORT).into() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [fleet] section")]
pub struct Fleet {
    pub prometheus: Option<String>,
    pub hosts: Vec<String>,
}
