//! Processes that a session starts for its own sake, and that outlive it without being its user's work.

use super::procfs;

/// Helpers are known by the start of their names, as the kernel keeps them.
const HELPERS: &[&str] = &[
    "(sd-pam)",
    "at-spi",
    "catatonit",
    "dbus-",
    "dconf-service",
    "dirmngr",
    "gnome-keyring",
    "gpg-agent",
    "gvfs",
    "keyboxd",
    "pipewire",
    "podman pause",
    "pulseaudio",
    "scdaemon",
    "ssh-agent",
    "wireplumber",
    "xdg-",
];

pub fn is_session_helper(pid: u32, name: &str) -> bool {
    // A user's systemd keeps the services that every session needs in this slice.
    let in_session_slice = |path: String| path.contains(".service/session.slice/");
    name == "systemd"
        || HELPERS.iter().any(|helper| name.starts_with(helper))
        || procfs::cgroup(pid).is_some_and(in_session_slice)
}
