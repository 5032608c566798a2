//! What a process's being listed on a board says about the board's use.

use common::status::Process;

/// These never make a board busy, as long as the driver lists them as drawing.
const DISPLAY_SERVERS: &[&str] = &[
    "X",
    "Xorg",
    "Xwayland",
    "Hyprland",
    "cinnamon",
    "cosmic-comp",
    "gnome-remote-desktop-daemon",
    "gnome-shell",
    "kwin_wayland",
    "kwin_x11",
    "labwc",
    "mutter",
    "niri",
    "plasmashell",
    "sddm-greeter",
    "sway",
    "weston",
    "xfwm4",
];
/// The driver can list these browsers and editors as computing, although they only draw.
const DESKTOP_PROGRAMS: &[&str] = &[
    "brave",
    "chrome",
    "chromium",
    "chromium-browser",
    "code",
    "electron",
    "firefox",
    "firefox-bin",
    "msedge",
];
/// The driver lists it as computing, with about 30 MiB, even while it has no client.
const MPS_SERVER: &str = "nvidia-cuda-mps-server";

/// From this many MiB on, a process that draws is taken for a renderer between two frames.
const WINDOW_MEMORY: u64 = 2048;
/// From this many MiB on, an MPS server is at work. Before Volta its clients are not listed, and it
/// has their memory.
const MPS_SERVER_MEMORY: u64 = 256;

/// The kernel keeps this much of a process's name.
const NAME_BYTES: usize = 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It never counts as use.
    Ignored,
    /// It counts as use while it puts load on the board.
    Passive,
    Work,
}

fn is_named(name: &str, wanted: &str) -> bool {
    name.bytes().take(NAME_BYTES).eq(wanted.bytes().take(NAME_BYTES))
}

/// Returns whether a process of this name starts CUDA only for video, if at all.
pub fn is_desktop_program(name: &str) -> bool {
    DISPLAY_SERVERS.iter().chain(DESKTOP_PROGRAMS).any(|wanted| is_named(name, wanted))
}

/// `ignored` is `boards.ignore_processes`.
pub fn role(process: &Process, ignored: &[String]) -> Role {
    let is = |wanted: &str| process.name.as_ref().is_some_and(|name| is_named(name, wanted));
    let draws_as = |names: &[&str]| process.graphics && names.iter().copied().any(is);
    let is_under = |most: u64| process.memory_used.is_none_or(|used| used < most);
    let only_draws = !process.compute || draws_as(DESKTOP_PROGRAMS);
    if draws_as(DISPLAY_SERVERS) || ignored.iter().any(|name| is(name)) {
        Role::Ignored
    } else if (only_draws && is_under(WINDOW_MEMORY))
        || (is(MPS_SERVER) && is_under(MPS_SERVER_MEMORY))
    {
        Role::Passive
    } else {
        Role::Work
    }
}
