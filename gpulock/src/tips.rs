//! Tips for the commands and flags that people bring from other tools. clap's own tips go by
//! spelling, and so would answer `release` with `resume`.

use std::env;

use clap::CommandFactory;
use clap::error::{ContextKind, ContextValue, Error, ErrorKind};

use crate::args::Args;

const UNLOCK: &str = "'gpulock unlock [LIST]' gives boards back";
const COUNT: &str = "'-n N', or '--gpus N', says how many boards";
const LIST: &str = "'--gpu LIST' names boards, as in '--gpu 0,2'";
const SUBMIT: &str = "'gpulock submit -- COMMAND' queues a job that outlasts your login, and \
    'gpulock submit job.sh' a script with #SBATCH lines";
const JOBS: &str = "'gpulock jobs' lists your jobs, and 'gpulock jobs --all' everyone's";
const JOB: &str = "'gpulock jobs ID' shows how a job goes, and what it has used";
const LOGS: &str = "'gpulock logs ID' prints a job's log, and 'gpulock logs -f ID' follows it";
const CANCEL: &str =
    "'gpulock cancel ID' ends a job, whether it runs or waits; 'gpulock jobs' shows the ids";
const UPDATE: &str = "'gpulock update ID' changes a job: its --time, its turn, or what it asks for";
const HOLD: &str = "'gpulock update ID --hold' starts no more of a job's tasks";
const RELEASE: &str = "'gpulock update ID --release' lets a held job start";
const FIRST: &str = "'gpulock update ID --first' puts a job before your others";
const PARALLEL: &str = "'gpulock update ID --parallel N' runs N of an array's tasks at a time";
const AFTER: &str =
    "'gpulock submit --after ID' waits for a job's success, and '--after-any ID' for its end";
const KEPT: &str = "nothing needs clearing: a finished job leaves the list by itself";

/// Returns the error with our tips in place of clap's, if we have any for the word that it is about.
pub fn improve(mut error: Error) -> Error {
    let word = |kind| error.get(kind).map(ContextValue::to_string).unwrap_or_default();
    let tips = match error.kind() {
        ErrorKind::InvalidSubcommand => for_command(&word(ContextKind::InvalidSubcommand)),
        ErrorKind::UnknownArgument => for_flag(&command(), &word(ContextKind::InvalidArg)),
        _ => &[],
    };
    if let Some(ContextValue::Strings(mut names)) = error.remove(ContextKind::SuggestedSubcommand) {
        let grammar = Args::command();
        names.retain(|name| grammar.find_subcommand(name).is_none_or(|it| !it.is_hide_set()));
        if tips.is_empty() && !names.is_empty() {
            error.insert(ContextKind::SuggestedSubcommand, ContextValue::Strings(names));
        }
    }
    if !tips.is_empty() {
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
        "release" => &[
            RELEASE,
            "'gpulock unlock [LIST]' gives boards back, and its numbers are boards, not jobs",
        ],
        "drop" | "unreserve" | "unhog" => &[UNLOCK],
        "rm" | "remove" | "delete" | "del" => &[CANCEL, "'gpulock unbook ID' removes a booking"],
        "free" => &[UNLOCK, "'gpulock status' shows which boards are free"],
        "ls" | "list" | "show" | "info" | "who" | "smi" | "sinfo" => {
            &["'gpulock status' lists the boards and their owners", JOBS]
        }
        "ps" | "job" | "squeue" | "qstat" => &[
            JOBS,
            "'gpulock status' shows the programs on each board, and 'gpulock top' their pids",
        ],
        "kill" | "stop" | "scancel" | "qdel" => {
            &[CANCEL, "'gpulock unlock LIST' gives boards back, and ends no process"]
        }
        "reset" | "shutdown" => &["'gpulock cancel --all' ends all your jobs"],
        "hold" => &[HOLD, "'gpulock lock' takes boards"],
        "reserve" | "acquire" | "take" | "claim" | "get" | "alloc" | "salloc" => {
            &["'gpulock lock' takes boards", "'gpulock book' books them for a later time"]
        }
        "hog" => &["'gpulock lock --hog' keeps boards until they are unlocked"],
        "exec" | "srun" | "python" | "python3" => {
            &["'gpulock run -- COMMAND' waits for boards, and runs a command on them"]
        }
        "start" => {
            &["'gpulock run -- COMMAND' waits for boards, and runs a command on them", RELEASE]
        }
        "attach" | "sattach" | "send" => {
            &["'gpulock run --job ID -- bash' gives you a shell beside a running job", LOGS]
        }
        "watch" | "monitor" | "sview" => &["'gpulock top' is a live view"],
        "sbatch" | "qsub" | "batch" | "add" | "tsp" | "ts" => &[SUBMIT],
        "log" | "follow" | "tail" | "cat" | "output" => &[LOGS],
        "history" | "sacct" => &[JOBS, "'gpulock events' shows what has happened"],
        "sstat" | "seff" => &[JOB],
        "scontrol" => &[JOB, UPDATE],
        "edit" | "modify" | "change" | "qalter" | "move" => {
            &[UPDATE, "'gpulock rebook ID' moves a booking, or changes its length"]
        }
        "extend" => &[
            "'gpulock update ID --time +1h' gives a job more time",
            "'gpulock lock --extend 1h' prolongs your timed holds, and 'gpulock rebook ID --for +1h' a booking",
        ],
        "stash" | "suspend" | "qhold" => &[HOLD],
        "enqueue" | "unhold" | "qrls" => &[RELEASE],
        "switch" | "swap" | "urgent" | "priority" | "bump" => &[FIRST],
        "parallel" | "group" | "slots" => &[PARALLEL],
        "requeue" | "restart" | "rerun" | "resubmit" | "redo" => {
            &["'gpulock retry ID' runs a job again"]
        }
        "clean" | "clear" => &[KEPT],
        "sprio" | "sshare" => &["'gpulock queue' shows the order, and why each waits"],
        "transfer" | "give" | "handover" => &[
            "a board cannot be handed to someone: 'gpulock unlock LIST' gives it to the next in the queue",
        ],
        "usage" | "sreport" => &["'gpulock report' shows who has used the boards"],
        "block" | "unblock" => &[
            "'gpulock set LIST blocked=1' takes boards out of service, and 'blocked=0' puts them back",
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
    Begin,
    Hold,
    Order,
    Directory,
    Cores,
    Array,
}

fn meaning(flag: &str) -> Option<Meaning> {
    Some(match flag.replace('_', "-").as_str() {
        "-n" | "-N" | "--num" | "--num-gpus" | "--ngpu" | "--ngpus" | "--gres" => Meaning::Count,
        "-i" | "-d" | "--gpu" | "--id" | "--ids" | "--gpu-id" | "--gpu-ids" => Meaning::Boards,
        "--index" | "--device" | "--devices" | "--board" | "--boards" => Meaning::Boards,
        "-g" | "-G" | "--gpus" => Meaning::CountOrBoards,
        "-m" | "--mem" | "--memory" | "--ram" | "--vram" | "--min-mem" | "--min-memory" => {
            Meaning::Memory
        }
        "--gpu-mem" | "--gpu-memory" | "--mem-per-gpu" => Meaning::Memory,
        "--type" | "--gpu-type" | "--constraint" => Meaning::Model,
        "-t" | "--time" | "--duration" => Meaning::Time,
        "-J" | "--job-name" | "-l" | "-L" | "--label" => Meaning::Name,
        "--dependency" | "--depends-on" | "--after" => Meaning::Dependency,
        "--at" | "--begin" | "--delay" | "--start" => Meaning::Begin,
        "-s" | "--stashed" | "--paused" => Meaning::Hold,
        "--priority" | "--nice" | "--urgent" | "--first" | "--immediate" | "--top" => {
            Meaning::Order
        }
        "--working-directory" | "--workdir" | "--cwd" => Meaning::Directory,
        "--cores" | "--cpu" | "--ncpus" | "--threads" => Meaning::Cores,
        "--parallel" | "--group" | "--array" | "-a" => Meaning::Array,
        _ => return None,
    })
}

fn for_flag(command: &str, flag: &str) -> &'static [&'static str] {
    match (command, flag) {
        // These are task-spooler's.
        ("", "-l") => return &[JOBS],
        ("", "-c" | "-t" | "-o") => return &[LOGS],
        ("", "-i" | "-s" | "-p") => return &[JOB],
        ("", "-r" | "-k") => return &[CANCEL],
        ("", "-K" | "-T") => return for_command("reset"),
        ("", "-u" | "-U") => return &[FIRST],
        ("", "-w") => return &["'gpulock wait ID' waits until a job ends"],
        ("", "-S") => return &[PARALLEL],
        ("", "-C") => return &[KEPT],
        ("", "-d" | "-D" | "-W") => return &[AFTER],
        ("", "-L" | "-f" | "-E" | "-m") => return &[SUBMIT],
        // These take no id here, and do in Slurm or pueue.
        ("pause", _) => return &[HOLD],
        ("resume", _) => return &[RELEASE],
        ("top", _) if !flag.starts_with('-') => return &[FIRST],
        ("status" | "queue", _) if !flag.starts_with('-') => return &[JOB],
        ("jobs" | "queue", "--me" | "-j" | "--job" | "--jobs") => return &[JOBS, JOB],
        ("run", "--jobid" | "--overlap" | "--pty") => return for_command("attach"),
        _ => {}
    }
    let Some(meaning) = meaning(flag) else { return &[] };
    match (command, meaning) {
        ("run" | "submit" | "lock" | "book", Meaning::Count) => &[COUNT],
        ("run" | "submit" | "lock" | "book", Meaning::Boards) => &[LIST],
        ("run" | "submit" | "lock" | "book", Meaning::CountOrBoards) => &[COUNT, LIST],
        ("run" | "submit" | "update" | "retry", Meaning::Memory) => &[
            "'--mem SIZE' is the host's memory",
            "'--gpu-memory SIZE' takes part of a board, and '--min-memory SIZE' a whole one that has that much",
        ],
        ("lock" | "book", Meaning::Memory) => &[
            "'--min-memory SIZE' takes only boards that have that much. Only a job can ask for the host's memory",
        ],
        ("run" | "submit" | "update" | "retry", Meaning::Cores) => {
            &["'--cpus N' says how many cores"]
        }
        (
            "run",
            Meaning::Name | Meaning::Dependency | Meaning::Begin | Meaning::Hold | Meaning::Array,
        ) => &["'gpulock submit' has --name, --after, --begin, --hold and --array"],
        ("submit" | "update" | "retry", Meaning::Begin) => {
            &["'--begin TIME' starts it no sooner than that"]
        }
        ("lock", Meaning::Begin) => {
            &["'gpulock book --at TIME --for TIME' has boards at a later time"]
        }
        ("submit" | "update", Meaning::Hold) => &["'--hold' keeps it from starting", RELEASE],
        ("run" | "submit" | "update", Meaning::Order) => &[FIRST],
        ("submit", Meaning::Directory) => &["'--chdir DIR' runs it there"],
        ("submit", Meaning::Array) => &["'--array 1-200%4' runs four of 200 tasks at a time"],
        ("run" | "submit" | "lock" | "book", Meaning::Model) => {
            &["'--model TEXT' takes only boards of that name"]
        }
        ("lock", Meaning::Time) => {
            &["'--for TIME' holds the boards for that long, and '--timeout TIME' limits the wait"]
        }
        ("run" | "submit", Meaning::Time) => {
            &["'--time TIME' limits the job, and '--timeout TIME' limits the wait"]
        }
        ("submit", Meaning::Name) => &["'--name TEXT' names the job"],
        ("submit", Meaning::Dependency) => &[AFTER],
        ("book" | "rebook", Meaning::Time | Meaning::Begin) => {
            &["'--at TIME' says from when, and '--for TIME' for how long"]
        }
        ("unlock", Meaning::Boards | Meaning::CountOrBoards) => {
            &["name the boards without a flag, as in 'gpulock unlock 0,2'"]
        }
        ("set", Meaning::Boards | Meaning::CountOrBoards) => {
            &["name the boards without a flag, as in 'gpulock set 0,2 KEY=VALUE'"]
        }
        ("", _) => {
            &["boards are chosen after 'run' or 'lock', as in 'gpulock run -n 2 -- COMMAND'"]
        }
        _ => &[],
    }
}
