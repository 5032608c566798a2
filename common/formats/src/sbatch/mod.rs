//! Reading the options of Slurm's `sbatch` and `srun`, by the rules of their manuals.

mod lines;
mod options;
pub mod values;

pub use lines::{Directive, LineError, directives};
pub use options::{Given, OptionError, Tool, parse};
