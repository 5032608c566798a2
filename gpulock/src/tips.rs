//! Tips for the commands and flags that people bring from other tools. clap's own tips go by
//! spelling, and so would answer `release` with `resume`.

use std::env;

use clap::error::{ContextKind, ContextValue, Error, ErrorKind};

const UNLOCK: &str = "`gpulock unlock [LIST]` gives boards back";
const COUNT: &str = "`-n N`, or `--gpus N`, says how many boards";
const LIST: &str = "`--gpu LIST` names boards, as in `--gpu 0,2`";

/// Returns the error with our tips in place of clap's, if we have any for the word that it is about.
pub fn improve(mut error: Error) -> Error {
    let word = |kind| error.get(kind).map(ContextValue::to_string).unwrap_or_default();
    let tips = match error.kind() {
        ErrorKind::InvalidSubcommand => for_command(&word(ContextKind::InvalidSubcommand)),
        ErrorKind::UnknownArgument => for_flag(&command(), &word(ContextKind::InvalidArg)),
        _ => &[],
    };
    if !tips.is_empty() {
        error.remove(ContextKind::SuggestedSubcommand);
        // The usage line repeats the flag that clap has suggested.
        if error.remove(ContextKind::SuggestedArg).is_some() {
            error.remove(ContextKind::Usage);
        }
        let tips = tips.iter().map(|tip| (*tip).into()).collect();
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
    }
    error
}

/// Returns the command that was typed, or nothing if a flag came first. `fleet run` counts as `run`.
fn command() -> String {
    let mut words = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    match words.next().filter(|word| !word.starts_with('-')).unwrap_or_default() {
        fleet if fleet == "fleet" && words.any(|word| word == "run") => "run".into(),
        command => command,
    }
}

fn for_command(word: &str) -> &'static [&'static str] {
    match word {
        "release" | "drop" | "unreserve" | "unhog" | "rm" => &[UNLOCK],
        "free" => &[UNLOCK, "`gpulock status` shows which boards are free"],
        "ls" | "list" | "show" | "info" | "who" | "smi" | "sinfo" => {
            &["`gpulock status` lists the boards and their owners"]
        }
        "ps" | "job" | "squeue" | "qstat" => &[
            "`gpulock jobs` lists your jobs, and `gpulock jobs --all` everyone's",
            "`gpulock status` shows the programs on each board, and `gpulock top` their pids",
        ],
        "kill" | "stop" | "scancel" | "qdel" => &[
            "`gpulock cancel ID` ends a job, whether it runs or waits; `gpulock jobs` shows the ids",
            "`gpulock unlock LIST` gives boards back, and ends no process",
        ],
        "reserve" | "acquire" | "take" | "claim" | "get" | "hold" | "alloc" | "salloc" => {
            &["`gpulock lock` takes boards", "`gpulock book` books them for a later time"]
        }
        "hog" => &["`gpulock lock --hog` keeps boards until they are unlocked"],
        "exec" | "start" | "srun" | "python" | "python3" => {
            &["`gpulock run -- COMMAND` waits for boards, and runs a command on them"]
        }
        "watch" | "monitor" => &["`gpulock top` is a live view"],
        "sbatch" | "qsub" | "batch" | "add" => {
            &["`gpulock submit -- COMMAND` queues a job that outlasts your login"]
        }
        "log" | "history" => {
            &["`gpulock logs ID` prints a job's log", "`gpulock events` shows what has happened"]
        }
        "usage" | "sacct" => &["`gpulock report` shows who has used the boards"],
        "block" | "unblock" => &[
            "`gpulock set LIST blocked=1` takes boards out of service, and `blocked=0` puts them back",
        ],
        _ => &[],
    }
}

/// What a flag of another tool is for.
enum Meaning {
    Count,
    Boards,
    /// The flag is a count to some tools, and a list to others.
    CountOrBoards,
    Memory,
    Model,
    Time,
    Name,
    Dependency,
}

fn meaning(flag: &str) -> Option<Meaning> {
    Some(match flag.replace('_', "-").as_str() {
        "-n" | "-N" | "--num" | "--num-gpus" | "--ngpu" | "--ngpus" | "--gres" => Meaning::Count,
        "-i" | "-d" | "--gpu" | "--id" | "--ids" | "--gpu-id" | "--gpu-ids" => Meaning::Boards,
        "--index" | "--device" | "--devices" | "--board" | "--boards" => Meaning::Boards,
        "-g" | "-G" | "--gpus" => Meaning::CountOrBoards,
        "-m" | "--mem" | "--memory" | "--vram" | "--min-mem" | "--min-memory" => Meaning::Memory,
        "--gpu-mem" | "--gpu-memory" | "--mem-per-gpu" => Meaning::Memory,
        "--type" | "--gpu-type" | "--constraint" => Meaning::Model,
        "-t" | "--time" | "--duration" => Meaning::Time,
        "-J" | "--job-name" => Meaning::Name,
        "--dependency" | "--depends-on" => Meaning::Dependency,
        _ => return None,
    })
}

fn for_flag(command: &str, flag: &str) -> &'static [&'static str] {
    let Some(meaning) = meaning(flag) else { return &[] };
    match (command, meaning) {
        ("run" | "submit" | "lock" | "book", Meaning::Count) => &[COUNT],
        ("run" | "submit" | "lock" | "book", Meaning::Boards) => &[LIST],
        ("run" | "submit" | "lock" | "book", Meaning::CountOrBoards) => &[COUNT, LIST],
        ("run" | "submit" | "lock" | "book", Meaning::Memory) => {
            &["`--min-memory SIZE` takes only boards that have that much, as in `--min-memory 20G`"]
        }
        ("run" | "submit" | "lock" | "book", Meaning::Model) => {
            &["`--model TEXT` takes only boards of that name"]
        }
        ("lock", Meaning::Time) => {
            &["`--for TIME` holds the boards for that long, and `--timeout TIME` limits the wait"]
        }
        ("run" | "submit", Meaning::Time) => {
            &["`--time TIME` limits the job, and `--timeout TIME` limits the wait"]
        }
        ("submit", Meaning::Name) => &["`--name TEXT` names the job"],
        ("submit", Meaning::Dependency) => {
            &["`--after ID` waits for a job's success, and `--after-any ID` for its end"]
        }
        ("book", Meaning::Time) => &["`--at TIME` says from when, and `--for TIME` for how long"],
        ("unlock", Meaning::Boards | Meaning::CountOrBoards) => {
            &["name the boards without a flag, as in `gpulock unlock 0,2`"]
        }
        ("set", Meaning::Boards | Meaning::CountOrBoards) => {
            &["name the boards without a flag, as in `gpulock set 0,2 KEY=VALUE`"]
        }
        ("", _) => {
            &["boards are chosen after `run` or `lock`, as in `gpulock run -n 2 -- COMMAND`"]
        }
        _ => &[],
    }
}
