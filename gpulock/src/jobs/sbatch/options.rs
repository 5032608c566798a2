//! The options that `gpulock submit` has only because `sbatch` has them.

use std::collections::BTreeSet;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Error, FromArgMatches};
use common::jobs::{HostSize, Warning};
use common::protocol::Selectors;
use formats::sbatch::values::{self, Gpus};

use crate::options;

/// One job has no more tasks than this.
pub const MAX_NTASKS: u32 = 1024;

#[derive(clap::Args)]
pub struct SlurmOptions {
    #[arg(short = 'N', long, hide = true, value_parser = values::one_node)]
    pub nodes: Option<u32>,
    #[arg(long, hide = true, value_parser = tasks)]
    ntasks: Option<u32>,
    #[arg(long, hide = true, value_parser = tasks)]
    ntasks_per_node: Option<u32>,
    #[arg(long, hide = true, value_parser = tasks)]
    ntasks_per_gpu: Option<u32>,
    #[arg(long, hide = true)]
    gpus_per_task: Option<Gpus>,
    #[arg(long, hide = true, overrides_with = "cpus", value_parser = tasks)]
    cpus_per_gpu: Option<u32>,
    #[arg(long, hide = true, overrides_with_all = ["mem", "mem_per_gpu"], value_parser = options::host_memory)]
    mem_per_cpu: Option<u64>,
    #[arg(long, hide = true, overrides_with = "mem", value_parser = options::host_memory)]
    mem_per_gpu: Option<u64>,
    #[arg(long, hide = true)]
    pub export: Option<String>,
    /// On an `#SBATCH` line, the signal is for what `srun` starts, unless it begins with `B:`.
    #[arg(long, hide = true, overrides_with = "signal", value_parser = signal)]
    pub slurm_signal: Option<Warning>,
    #[arg(long, hide = true)]
    parsable: bool,
    #[command(flatten)]
    pub ignored: Ignored,
}

fn tasks(text: &str) -> Result<u32, String> {
    let count = text.trim().parse().ok().filter(|it| (1..=MAX_NTASKS).contains(it));
    count
        .ok_or_else(|| format!("{} is no number from 1 to {MAX_NTASKS}", common::text::quote(text)))
}

fn signal(text: &str) -> Result<Warning, String> {
    let is_for_shell = text.split_once(':').is_some_and(|(flags, _)| flags.contains(['B', 'b']));
    options::warning(text).map(|warning| Warning { to_steps: !is_for_shell, ..warning })
}

/// A job's sizes, with those that Slurm gives for each task, board or core added up.
pub struct Layout {
    pub selectors: Selectors,
    pub host: HostSize,
    /// These are the variables that say what was asked for.
    pub variables: Vec<(&'static str, String)>,
}

impl SlurmOptions {
    /// `each` is the job's `--mem`, and the `--cpus` of each task.
    pub fn lay_out(&self, mut selectors: Selectors, each: HostSize) -> Layout {
        let boards =
            |selectors: &Selectors| selectors.count.unwrap_or(selectors.boards.len().max(1) as u32);
        let by_boards = self.ntasks_per_gpu.map(|it| it.saturating_mul(boards(&selectors)));
        let fitting = self
            .gpus_per_task
            .as_ref()
            .zip(selectors.count)
            .map(|(it, all)| (all / it.count).max(1));
        let given = self.ntasks.or(self.ntasks_per_node).or(by_boards).or(fitting);
        let tasks = given.unwrap_or(1);
        if let Some(Gpus { model, count }) = self.gpus_per_task.clone() {
            selectors.count = selectors.count.or(Some(count.saturating_mul(tasks)));
            selectors.model = selectors.model.or(model);
        }
        let cpus = self
            .cpus_per_gpu
            .map_or(each.cpus.saturating_mul(tasks), |it| it.saturating_mul(boards(&selectors)));
        let memory = (self.mem_per_cpu.map(|it| it.saturating_mul(cpus.max(tasks).into())))
            .or(self.mem_per_gpu.map(|it| it.saturating_mul(boards(&selectors).into())));
        let variables = [
            ("SLURM_NTASKS", given.map(u64::from)),
            ("SLURM_NPROCS", given.map(u64::from)),
            ("SLURM_NTASKS_PER_NODE", self.ntasks_per_node.map(u64::from)),
            ("SLURM_NTASKS_PER_GPU", self.ntasks_per_gpu.map(u64::from)),
            ("SLURM_GPUS_PER_TASK", self.gpus_per_task.as_ref().map(|it| it.count.into())),
            ("SLURM_CPUS_PER_GPU", self.cpus_per_gpu.map(u64::from)),
            ("SLURM_MEM_PER_CPU", self.mem_per_cpu),
            ("SLURM_MEM_PER_GPU", self.mem_per_gpu),
        ];
        Layout {
            selectors,
            host: HostSize { memory: memory.unwrap_or(each.memory), cpus },
            variables: variables
                .into_iter()
                .filter_map(|(name, it)| Some((name, it?.to_string())))
                .collect(),
        }
    }
}

/// Those of `sbatch`'s options that were given, and mean nothing on one server.
pub struct Ignored(pub BTreeSet<&'static str>);

/// These can be typed. Each has its letter, if that is free here, and says whether it takes a value.
const TYPED: [(&str, Option<char>, bool); 12] = [
    ("account", Some('A'), true),
    ("comment", None, true),
    ("constraint", Some('C'), true),
    ("exclude", Some('x'), true),
    ("exclusive", None, false),
    ("nice", None, true),
    ("no-requeue", None, false),
    ("nodelist", Some('w'), true),
    ("open-mode", None, true),
    ("partition", Some('p'), true),
    ("qos", None, true),
    ("requeue", None, false),
];

impl clap::Args for Ignored {
    fn augment_args(command: Command) -> Command {
        command.args(TYPED.map(|(name, letter, has_value)| {
            let action = if has_value { ArgAction::Set } else { ArgAction::SetTrue };
            Arg::new(name).long(name).short(letter).hide(true).action(action)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let is_typed = |name: &&str| matches.value_source(name) == Some(ValueSource::CommandLine);
        Ok(Ignored(TYPED.map(|(name, ..)| name).into_iter().filter(is_typed).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
