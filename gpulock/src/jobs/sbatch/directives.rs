//! A script's `#SBATCH` lines become options of `gpulock submit`, ahead of those that were typed.

use std::env;
use std::ffi::OsString;

use clap::Parser;
use formats::sbatch::values::{self, ValueError};
use formats::sbatch::{Directive, Given};

use crate::args::{Args, Command};
use crate::failure::Failure;
use crate::jobs::args::Submit;

/// `gpulock submit` has these under the same names, and reads their values as Slurm does.
const SAME: [&str; 21] = [
    "array",
    "begin",
    "chdir",
    "cpus-per-gpu",
    "cpus-per-task",
    "dependency",
    "error",
    "export",
    "gpus-per-task",
    "gres",
    "hold",
    "job-name",
    "mail-type",
    "mail-user",
    "nodes",
    "ntasks",
    "ntasks-per-gpu",
    "ntasks-per-node",
    "output",
    "quiet",
    "wait",
];
/// To leave one of these out would run something other than what was meant.
const IMPOSSIBLE: [&str; 13] = [
    "bb",
    "bbf",
    "container",
    "container-id",
    "deadline",
    "export-file",
    "gid",
    "gpus-per-socket",
    "input",
    "test-only",
    "tres-per-task",
    "uid",
    "wrap",
];

enum Meaning {
    Word(String),
    /// It asks for what happens anyway.
    Default,
    Nothing,
}

fn meaning(Given { name, value }: &Given) -> Result<Meaning, ValueError> {
    let text = value.as_deref().unwrap_or_default();
    let word = |name: &str, value: &str| Meaning::Word(format!("--{name}={value}"));
    Ok(match *name {
        "time" => {
            values::minutes(text)?.map_or(Meaning::Default, |it| word(name, &format!("{it}m")))
        }
        "mem" | "mem-per-cpu" | "mem-per-gpu" => {
            word(name, &format!("{}M", values::mebibytes(text)?))
        }
        "gpus" | "gpus-per-node" => word("gres", &format!("gpu:{text}")),
        "tasks-per-node" => word("ntasks-per-node", text),
        "mincpus" => word("cpus", text),
        "signal" => word("slurm-signal", text),
        "reservation" if text.parse::<u64>().is_ok() => word("booking", text),
        "input" if text == "/dev/null" => Meaning::Default,
        "open-mode" if text == "append" => Meaning::Default,
        "parsable" => Meaning::Default,
        _ if SAME.contains(name) && value.is_some() => word(name, text),
        _ if SAME.contains(name) => Meaning::Word(format!("--{name}")),
        _ if IMPOSSIBLE.contains(name) => {
            return Err(ValueError::Impossible("gpulock cannot do that"));
        }
        _ => Meaning::Nothing,
    })
}

fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Submit, String> {
    match Args::try_parse_from(["gpulock".into(), "submit".into()].into_iter().chain(words)) {
        Ok(Args { command: Some(Command::Submit(options)), .. }) => Ok(*options),
        Ok(_) => unreachable!("the command is given above"),
        Err(error) => {
            let first =
                || error.to_string().lines().next().unwrap_or_default().replace("error: ", "");
            Err(std::error::Error::source(&error).map_or_else(first, ToString::to_string))
        }
    }
}

/// Returns the options of this command line as if it began with the script's. `source` names that.
pub fn with_directives(directives: &[Directive], source: &str) -> Result<Submit, Failure> {
    let (mut words, mut ignored) = (Vec::new(), Vec::new());
    for Directive { line, option } in directives {
        let refuse =
            move |why| Failure::usage(format!("{source}, line {line}: --{}: {why}", option.name));
        match meaning(option).map_err(|why| refuse(why.to_string()))? {
            Meaning::Word(word) => words.push((word, option.name, refuse)),
            Meaning::Default => {}
            Meaning::Nothing => ignored.push(option.name),
        }
    }
    // A line that a typed option overrides may ask for the impossible, as for two nodes.
    let typed = Vec::from_iter(env::args_os().skip(2));
    let is_one_node = parse(typed.clone()).is_ok_and(|it| it.slurm.nodes.is_some());
    words.retain(|(_, name, _)| !(is_one_node && *name == "nodes"));
    for (word, _, refuse) in &words {
        parse([word.into()]).map_err(refuse)?;
    }
    let words = words.into_iter().map(|(word, ..)| word.into()).chain(typed);
    let mut options = parse(words).map_err(|why| Failure::usage(format!("{source}: {why}")))?;
    options.slurm.ignored.0.extend(ignored);
    Ok(options)
}
