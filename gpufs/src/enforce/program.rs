//! The two device programs, assembled here so that a server needs no compiler.
//!
//! Each is given a `struct bpf_cgroup_dev_ctx` in R1, and returns 1 in R0 to allow the access.

use std::ops::RangeInclusive;

use common::Uid;
use ledger::Node;

use super::access::{CGROUP_TAG, KEY_BITS};
use super::bpf::{Instruction, Map};
use crate::driver::nodes::{Caps, FIRST_CONTROL, MAJOR as BOARDS};

const R0: u8 = 0;
const R1: u8 = 1;
const R2: u8 = 2;
/// Calls leave these two registers as they are.
const MAJOR: u8 = 6;
const MINOR: u8 = 7;
const STACK: u8 = 10;

const LOAD_WORD: u8 = 0x61;
const STORE_WORD: u8 = 0x63;
const LOAD_WIDE: u8 = 0x18;
const STORE_WIDE: u8 = 0x7b;
const STORE_NUMBER: u8 = 0x62;
const TO_BIG_ENDIAN: u8 = 0xdc;
const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
const ADD: u8 = 0x07;
const AND: u8 = 0x57;
const JUMP: u8 = 0x05;
/// These compare a register's low 32 bits with a number, unsigned.
const IF_EQUAL: u8 = 0x16;
const IF_OTHER: u8 = 0x56;
const IF_BELOW: u8 = 0xa6;
const IF_ABOVE: u8 = 0x26;
const IF_NOT_NULL: u8 = 0x55;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

const MAP_LOOKUP_ELEM: u32 = 1;
const GET_CURRENT_UID_GID: u32 = 15;
const GET_CURRENT_ANCESTOR_CGROUP_ID: u32 = 123;
const PSEUDO_MAP_FD: u8 = 1;
const CHARACTER_DEVICE: u32 = 2;
const READ_OR_WRITE: u32 = 6 << 16;

/// The uids that systemd sets aside for display managers' greeters. Without a board, a greeter has
/// no screen, and nobody could log in at it.
const GREETERS: RangeInclusive<Uid> = 60578..=60705;

/// NVIDIA's container hook becomes `nobody` to open the boards. Where the kernel tells cgroups, it is known by Docker's.
const NOBODY: Uid = 65_534;

/// A maker's slice is looked for this far below the root. It is at level 3, unless the server is itself
/// a container.
const MAX_LEVEL: u32 = 16;

/// This stands in for the distance of a jump to the lines that allow the access.
const ALLOW: i16 = i16::MAX;

/// An instruction's operation, destination, source, offset and number.
type Line = (u8, u8, u8, i16, u32);

/// Returns a program that lets each user open the nodes that the map has for them. With `by_cgroup`, the
/// user of a process under a maker's slice is that maker. Otherwise it is the real uid as the first user
/// namespace sees it, which no later one can change.
pub fn by_owner(caps: Option<Caps>, map: &Map, min_uid: Uid, by_cgroup: bool) -> Vec<Instruction> {
    // The key's four words are the top of the stack.
    let look_up = [
        (LOAD_WIDE, R1, PSEUDO_MAP_FD, 0, map.fd().cast_unsigned()),
        (0, 0, 0, 0, 0),
        (COPY, R2, STACK, 0, 0),
        (ADD, R2, 0, 0, (-16_i32).cast_unsigned()),
        (CALL, 0, 0, 0, MAP_LOOKUP_ELEM),
    ];
    let mut lines =
        vec![(STORE_NUMBER, STACK, 0, -16, KEY_BITS), (STORE_NUMBER, STACK, 0, -12, CGROUP_TAG)];
    let mut found = Vec::new();
    for level in (1..=MAX_LEVEL).filter(|_| by_cgroup) {
        lines.extend([
            (SET, R1, 0, 0, level),
            (CALL, 0, 0, 0, GET_CURRENT_ANCESTOR_CGROUP_ID),
            (STORE_WIDE, STACK, R0, -8, 0),
        ]);
        lines.extend(look_up);
        found.push(lines.len());
        lines.push((IF_NOT_NULL, R0, 0, 0, 0));
    }
    lines.push((CALL, 0, 0, 0, GET_CURRENT_UID_GID));
    if by_cgroup {
        lines.push((JUMP, 0, 0, 1, 0));
        found.into_iter().for_each(|at| lines[at].3 = (lines.len() - at - 1) as i16);
        lines.push((LOAD_WORD, R0, R0, 0, 0));
    }
    lines.extend((!by_cgroup).then_some((IF_EQUAL, R0, 0, ALLOW, NOBODY)));
    lines.extend([
        (IF_BELOW, R0, 0, ALLOW, min_uid.max(1)),
        (IF_ABOVE, R0, 0, 1, *GREETERS.end()),
        (IF_ABOVE, R0, 0, ALLOW, GREETERS.start() - 1),
        (TO_BIG_ENDIAN, R0, 0, 0, 32),
        (STORE_WORD, STACK, MAJOR, -12, 0),
        (STORE_WORD, STACK, MINOR, -8, 0),
        (STORE_WORD, STACK, R0, -4, 0),
    ]);
    lines.extend(look_up);
    lines.push((IF_NOT_NULL, R0, 0, ALLOW, 0));
    assemble(caps, lines)
}

/// Returns a program that lets anyone open these nodes.
pub fn by_list(caps: Option<Caps>, nodes: &[Node]) -> Vec<Instruction> {
    let allow = |node: &Node| {
        [(IF_OTHER, MAJOR, 0, 1, node.major), (IF_EQUAL, MINOR, 0, ALLOW, node.minor)]
    };
    assemble(caps, nodes.iter().flat_map(allow))
}

/// Returns a program that allows whatever is not the opening of a board or a MIG instance. That
/// includes `mknod`, which `nvidia-modprobe` does under its caller's uid. The rest is denied unless
/// `decision` allows it.
fn assemble(caps: Option<Caps>, decision: impl IntoIterator<Item = Line>) -> Vec<Instruction> {
    let mut lines = vec![
        (LOAD_WORD, R0, R1, 0, 0),
        (LOAD_WORD, MAJOR, R1, 4, 0),
        (LOAD_WORD, MINOR, R1, 8, 0),
        (COPY, R2, R0, 0, 0),
        (AND, R0, 0, 0, 0xffff),
        (IF_OTHER, R0, 0, ALLOW, CHARACTER_DEVICE),
        (AND, R2, 0, 0, READ_OR_WRITE),
        (IF_EQUAL, R2, 0, ALLOW, 0),
    ];
    if let Some(Caps { major, first, last }) = caps {
        lines.extend([
            (IF_OTHER, MAJOR, 0, 3, major),
            (IF_BELOW, MINOR, 0, ALLOW, first),
            (IF_ABOVE, MINOR, 0, ALLOW, last),
            (JUMP, 0, 0, 2, 0),
        ]);
    }
    lines.extend([
        (IF_OTHER, MAJOR, 0, ALLOW, BOARDS),
        (IF_ABOVE, MINOR, 0, ALLOW, FIRST_CONTROL - 1),
    ]);
    lines.extend(decision);
    lines.extend([(SET, R0, 0, 0, 0), (EXIT, 0, 0, 0, 0), (SET, R0, 0, 0, 1), (EXIT, 0, 0, 0, 0)]);

    let allow = lines.len() as i16 - 2;
    let encode = |(next, (operation, to, from, offset, number)): (i16, Line)| {
        let registers =
            if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        let [a, b] = if offset == ALLOW { allow - next } else { offset }.to_ne_bytes();
        let [c, d, e, f] = number.to_ne_bytes();
        [operation, registers, a, b, c, d, e, f]
    };
    (1..).zip(lines).map(encode).collect()
}
