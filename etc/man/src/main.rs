//! `gpulock-man DOCS_DIR MAN_DIR`: writes the manual pages, from the same text as the manual.

#![forbid(unsafe_code)]

mod convert;

use std::path::PathBuf;
use std::{env, fs, io};

pub struct Page {
    /// This is a file, or after a `#` the heading of one of its sections.
    source: &'static str,
    name: &'static str,
    section: &'static str,
    summary: &'static str,
    synopsis: &'static str,
}

const PAGES: &[Page] = &[
    Page {
        source: "commands.md#gpulock",
        name: "gpulock",
        section: "1",
        summary: "see and share this server's NVIDIA GPUs",
        synopsis: "gpulock [COMMAND] [OPTION]...",
    },
    Page {
        source: "tools.md#The old scripts",
        name: "gpu_lock",
        section: "1",
        summary: "the calls of the scripts that gpulock replaces",
        synopsis: "gpu_lock, gpu_usage, cuthon",
    },
    Page {
        source: "guide.md",
        name: "gpulock-guide",
        section: "7",
        summary: "a day's work on a shared GPU server",
        synopsis: "gpulock run -- COMMAND",
    },
    Page {
        source: "administration.md",
        name: "gpulock-administration",
        section: "7",
        summary: "setting up a shared GPU server, and looking after it",
        synopsis: "gpulock doctor",
    },
    Page {
        source: "files.md",
        name: "gpulock-files",
        section: "5",
        summary: "the files under /run/gpus",
        synopsis: "/run/gpus",
    },
    Page {
        source: "configuration.md",
        name: "gpulock-config",
        section: "5",
        summary: "the configuration of gpufs",
        synopsis: "/etc/gpulock/config.toml",
    },
    Page {
        source: "sharing.md#Holds",
        name: "gpulock-holds",
        section: "7",
        summary: "who owns a GPU, and until when",
        synopsis: "/run/gpus/N/holds",
    },
    Page {
        source: "sharing.md#The queue",
        name: "gpulock-scheduling",
        section: "7",
        summary: "the queue, time limits and preemptible jobs",
        synopsis: "gpulock run [--time TIME] [--preemptible] -- COMMAND",
    },
    Page {
        source: "tools.md#Containers",
        name: "gpulock-containers",
        section: "7",
        summary: "Docker, Podman and Apptainer on a shared GPU server",
        synopsis: "docker run --gpus all IMAGE",
    },
    Page {
        source: "jobs.md",
        name: "gpulock-jobs",
        section: "7",
        summary: "jobs that go on after logout: arrays, dependencies and retries",
        synopsis: "gpulock submit [OPTION]... -- COMMAND",
    },
    Page {
        source: "tools.md#Slurm",
        name: "gpulock-slurm",
        section: "7",
        summary: "moving GPUs to Slurm, one at a time",
        synopsis: "boards.slurm = [INDEX, ...]",
    },
    Page {
        source: "sharing.md#Bookings",
        name: "gpulock-bookings",
        section: "7",
        summary: "GPUs at a later time, and drains",
        synopsis: "gpulock book --at TIME --for TIME",
    },
    Page {
        source: "sharing.md#Steering",
        name: "gpulock-steering",
        section: "7",
        summary: "how a CUDA program comes to its user's own GPU",
        synopsis: "[GPULOCK_WAIT=TIME] COMMAND",
    },
    Page {
        source: "sharing.md#Shares",
        name: "gpulock-shares",
        section: "7",
        summary: "several people on one GPU",
        synopsis: "gpulock run --gpu-memory SIZE -- COMMAND",
    },
    Page {
        source: "sharing.md",
        name: "gpulock-sharing",
        section: "7",
        summary: "how GPUs are shared out",
        synopsis: "/etc/gpulock/config.toml",
    },
    Page {
        source: "security.md",
        name: "gpulock-security",
        section: "7",
        summary: "who can do what, and what deny mode does not stop",
        synopsis: "enforce.mode = \"deny\"",
    },
    Page {
        source: "commands.md#gpulock report",
        name: "gpulock-report",
        section: "1",
        summary: "who has used the GPUs, and how well",
        synopsis: "gpulock report [OPTION]...",
    },
    Page {
        source: "tools.md#Several servers",
        name: "gpulock-fleet",
        section: "1",
        summary: "see several servers, and run on one that has room",
        synopsis: "gpulock fleet [OPTION]... [run [OPTION]... -- COMMAND]",
    },
    Page {
        source: "tools.md#The page and Prometheus",
        name: "gpulock-monitoring",
        section: "7",
        summary: "the web page and the metrics",
        synopsis: "gpulock serve",
    },
    Page {
        source: "commands.md#gpufs",
        name: "gpufs",
        section: "8",
        summary: "daemon that shares NVIDIA GPUs and shows them as files",
        synopsis: "gpufs [OPTION]...",
    },
    Page {
        source: "commands.md#pam_gpulock",
        name: "pam_gpulock",
        section: "8",
        summary: "PAM module that gives each login a locked GPU",
        synopsis: "session optional pam_gpulock.so [OPTION]...",
    },
];

fn main() -> io::Result<()> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [docs, man] = &arguments[..] else {
        return Err(io::Error::other("usage: gpulock-man DOCS_DIR MAN_DIR"));
    };
    for page in PAGES {
        let dir = man.join(format!("man{}", page.section));
        fs::create_dir_all(&dir)?;
        let (file, heading) = page.source.split_once('#').unwrap_or((page.source, ""));
        let text = fs::read_to_string(docs.join(file))?;
        let part = section(&text, heading)
            .ok_or(io::Error::other(format!("there is no {}", page.source)))?;
        let roff = convert::page(page, PAGES, &part);
        fs::write(dir.join(format!("{}.{}", page.name, page.section)), roff)?;
    }
    Ok(())
}

/// Returns the text under a heading, with the headings in it one level up. An empty one stands for the whole.
fn section(text: &str, heading: &str) -> Option<String> {
    if heading.is_empty() {
        return Some(text.into());
    }
    let (_, rest) = text.split_once(&format!("\n## {heading}\n"))?;
    Some(rest.split("\n## ").next()?.replace("\n### ", "\n## "))
}
