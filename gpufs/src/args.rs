//! The daemon's command line.

use std::path::{PathBuf, absolute};

use clap::Parser;
use gpusim::Source;

use crate::driver::Backend;

const AFTER_HELP: &str = "\
gpufs stays in the foreground. SIGHUP reloads the configuration. SIGTERM stops it, and
the holds wait for the next gpufs.

Example, as an ordinary user:
  gpufs --simulate 4 --mount ~/gpus --runtime-dir ~/.gpulock --data-dir ~/.gpulock";

/// Share this server's NVIDIA GPUs, and show them as files
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub struct Args {
    /// The configuration [default: /etc/gpulock/config.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where the boards appear
    #[arg(long, value_name = "DIR", default_value = "/run/gpus")]
    pub mount: PathBuf,
    /// Serve only the socket, where there is no FUSE
    #[arg(long, conflicts_with = "mount")]
    pub no_mount: bool,
    /// For the socket and the holds
    #[arg(long, value_name = "DIR", default_value = "/run/gpulock")]
    pub runtime_dir: PathBuf,
    /// For what outlasts a reboot
    #[arg(long, value_name = "DIR", default_value = "/var/lib/gpulock")]
    pub data_dir: PathBuf,
    /// The driver's library [default: libnvidia-ml.so.1]
    #[arg(long, value_name = "FILE")]
    nvml_lib: Option<PathBuf>,
    /// Use simulated boards: a count, a scenario file, or the output of 'nvidia-smi -q -x'
    #[arg(long, value_name = "N|FILE", conflicts_with = "nvml_lib")]
    simulate: Option<Source>,
    /// Check a configuration, print it with its defaults, and exit
    #[arg(long, value_name = "FILE")]
    pub check_config: Option<Option<PathBuf>>,
    /// Take off the device filter that a stopped daemon has left, and exit
    #[arg(long, conflicts_with = "check_config")]
    pub remove_filter: bool,
    /// Make each call that reads the driver, print its answer and its time, and exit
    #[arg(long, conflicts_with_all = ["check_config", "remove_filter"])]
    pub probe: bool,
    /// Copy all that outlasts a reboot into a directory, and exit
    #[arg(long, value_name = "DIR", conflicts_with_all = ["check_config", "remove_filter", "probe"])]
    pub backup: Option<PathBuf>,
    /// How the daemon starts its child.
    #[arg(long, hide = true)]
    pub driver_process: bool,
    /// How `gpulock doctor` asks CUDA which boards it sees.
    #[arg(long, hide = true)]
    pub cuda_devices: bool,
    /// How the daemon asks PAM about the account with this uid.
    #[arg(long, hide = true)]
    pub check_account: Option<u32>,
    /// How the daemon starts `command` with a uid and a gid, where there is no systemd.
    #[arg(long, hide = true, num_args = 2, requires = "command")]
    pub start_job: Vec<u32>,
    /// That command then has our standard input and error, and our exit status is its own.
    #[arg(long, hide = true, requires = "start_job")]
    pub attached: bool,
    #[arg(hide = true, last = true, requires = "start_job")]
    pub command: Vec<String>,
}

impl Args {
    pub fn backend(&self) -> Backend {
        match &self.simulate {
            // `gpulock doctor` is told the path, and runs in another directory.
            Some(Source::File(path)) => {
                Backend::Simulated(Source::File(absolute(path).unwrap_or(path.clone())))
            }
            Some(count) => Backend::Simulated(count.clone()),
            None => Backend::Nvml(self.nvml_lib.clone()),
        }
    }
}
