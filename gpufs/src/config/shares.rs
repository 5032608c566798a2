//! The sections about shares as they are written.

use common::status::OnExcess;
use ledger::Size;
use serde::{Deserialize, Serialize};

use super::words::Word;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [shares] section")]
pub struct Shares {
    pub on_excess: OnExcess,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section such as [login.group.NAME]")]
pub struct LoginGroup {
    pub share: Word<Size>,
}
