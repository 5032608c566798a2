//! The processes that are not their user's work, as far as a name can tell.

/// Helpers are known by the start of their names, as the kernel keeps them.
const HELPERS: &[&str] = &[
    "(sd-pam)",
    "aardvark-dns",
    "at-spi",
    "catatonit",
    "dbus-",
    "dconf-service",
    "dirmngr",
    "gnome-keyring",
    "gpg-agent",
    "gvfs",
    "keyboxd",
    "pasta",
    "pipewire",
    "podman pause",
    "pulseaudio",
    "scdaemon",
    "slirp4netns",
    "ssh-agent",
    "wireplumber",
    "xdg-",
];

/// `cgroup` returns the process's own, and is called only if the name does not tell.
pub fn is_helper(name: &str, cgroup: impl FnOnce() -> Option<String>) -> bool {
    // A user's systemd keeps the services that every session needs in this slice.
    name == "systemd"
        || HELPERS.iter().any(|helper| name.starts_with(helper))
        || cgroup().is_some_and(|path| path.contains(".service/session.slice/"))
}

/// These wait for a command, or only pass on what is typed and printed.
const PROMPTS: &[&str] = &[
    "bash",
    "csh",
    "dash",
    "fish",
    "ksh",
    "login",
    "mosh-server",
    "screen",
    "SCREEN",
    "sh",
    "ssh",
    "sshd",
    "sshd-session",
    "su",
    "sudo",
    "tcsh",
    "tmux",
    "tmux: client",
    "tmux: server",
    "zsh",
];
/// These start another program, and are soon replaced by it.
const LAUNCHERS: &[&str] = &["env", "nice", "nohup", "setsid", "stdbuf", "taskset"];
/// These are left running for days, and can use more of a core than an idle user is allowed.
const MONITORS: &[&str] =
    &["btop", "gpulock-views", "gpustat", "htop", "nvidia-smi", "nvitop", "nvtop", "top", "watch"];
/// These never use a board: pipelines' filters, pagers, editors, copiers, and what tmux runs for a new pane.
const TOOLS: &[&str] = &[
    "awk",
    "cat",
    "cut",
    "emacs",
    "gawk",
    "git",
    "gpulock",
    "grep",
    "head",
    "less",
    "man",
    "mawk",
    "more",
    "nano",
    "nvim",
    "rsync",
    "scp",
    "sed",
    "sftp-server",
    "sort",
    "tail",
    "tee",
    "time",
    "timeout",
    "tr",
    "ts",
    "utempter",
    "vi",
    "vim",
    "xargs",
];

/// Returns whether a process of this name could come to use a board, as a script or a REPL could.
pub fn is_program(name: &str) -> bool {
    ![PROMPTS, LAUNCHERS, MONITORS, TOOLS].iter().any(|names| names.contains(&name))
}

pub fn is_monitor(name: &str) -> bool {
    MONITORS.contains(&name)
}

pub fn is_launcher(name: &str) -> bool {
    LAUNCHERS.contains(&name)
}
