//! Reading text that people have saved, and laying it out for them. This crate is apart from
//! `common` so that the PAM module loads none of it into sshd.

#![forbid(unsafe_code)]

pub mod config;
mod holds;
pub mod host;
pub mod input;
pub mod lab;
pub mod moment;
pub mod offers;
pub mod sbatch;
pub mod schedule;
pub mod shares;
pub mod sssd;
pub mod status;
pub mod table;
pub mod timeline;
pub mod work;
