//! Scripts that were written for Slurm: their `#SBATCH` lines, their variables, and the commands that they call.

mod directives;
mod options;
pub mod srun;
pub mod variables;

pub use directives::with_directives;
use nix::unistd::{User, gethostname, getuid};
pub use options::SlurmOptions;

pub fn user_name() -> String {
    User::from_uid(getuid()).ok().flatten().map_or_else(|| getuid().to_string(), |user| user.name)
}

/// This is the short form.
pub fn host_name() -> String {
    let name = gethostname().unwrap_or_default();
    name.to_string_lossy().split('.').next().unwrap_or_default().into()
}
