//! The kernel driver's device nodes.

use std::fs;

use ledger::Node;

/// The major number of `/dev/nvidiaN`.
pub const MAJOR: u32 = 195;
/// Minors from here on are no board's: `nvidia-modeset` is 254, and `nvidiactl` 255.
pub const FIRST_CONTROL: u32 = 248;
const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

/// The nodes under `/dev/nvidia-caps` that are instances'. Others there let one configure or
/// monitor MIG, and go by their files' modes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Caps {
    pub major: u32,
    pub first: u32,
    pub last: u32,
}

impl Caps {
    /// Returns the range of nodes, whose major is chosen each time that the driver is loaded. The
    /// table of minors is long, and is read only if the major is not the `known` one.
    pub fn find(known: Option<Caps>) -> Option<Caps> {
        let major = caps_major()?;
        known.filter(|known| known.major == major).or_else(|| {
            let table = fs::read_to_string(MIG_MINORS).ok()?;
            let minors =
                || rows(&table).filter(|(path, _)| path.starts_with("gpu")).map(|row| row.1);
            Some(Caps { major, first: minors().min()?, last: minors().max()? })
        })
    }
}

fn caps_major() -> Option<u32> {
    let devices = fs::read_to_string("/proc/devices").ok()?;
    devices.lines().find_map(|line| line.strip_suffix(" nvidia-caps")?.trim().parse().ok())
}

/// Returns the path and the minor in each row of the table, such as `gpu0/gi1/ci0/access 13`.
fn rows(table: &str) -> impl Iterator<Item = (&str, u32)> {
    table.lines().filter_map(|line| {
        line.split_once(' ').and_then(|(path, n)| Some((path, n.trim().parse().ok()?)))
    })
}

pub fn of_board(minor: u32) -> Vec<Node> {
    vec![Node { major: MAJOR, minor }]
}

/// Returns an instance's nodes: that of its board, which is named by its minor, and one for each of
/// its two ids if they are listed.
pub fn of_instance(board: u32, ids: Option<(u32, u32)>) -> Vec<Node> {
    let caps = || {
        let ((gpu, compute), major) = (ids?, caps_major()?);
        let table = fs::read_to_string(MIG_MINORS).ok()?;
        let cap = |wanted: String| {
            Some(Node { major, minor: rows(&table).find(|(path, _)| *path == wanted)?.1 })
        };
        Some([
            cap(format!("gpu{board}/gi{gpu}/access"))?,
            cap(format!("gpu{board}/gi{gpu}/ci{compute}/access"))?,
        ])
    };
    of_board(board).into_iter().chain(caps().into_iter().flatten()).collect()
}
