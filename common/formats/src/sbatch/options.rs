//! Which options Slurm has, and reading them as `getopt_long` does.

use common::text::quote;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Sbatch,
    Srun,
}

/// An option, by its whole long name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Given {
    pub name: &'static str,
    pub value: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("Slurm has no option {}", quote(.0))]
    Unknown(String),
    #[error("{} could be any of --{}", quote(.0), .1.join(", --"))]
    Ambiguous(String, Vec<&'static str>),
    #[error("--{0} needs a value")]
    NoValue(&'static str),
    #[error("--{0} takes no value")]
    Value(&'static str),
}

// A name that ends in `=` takes a value, and one that ends in `?` may have one joined to it. A letter before a slash
// is its short form.
const BOTH: &str = "A/account= acctg-freq= bb= bbf= b/begin= D/chdir= cluster-constraint= \
    M/clusters= comment= C/constraint= container= container-id= contiguous S/core-spec= \
    cores-per-socket= cpu-freq= cpus-per-gpu= c/cpus-per-task= deadline= delay-boot= d/dependency= \
    m/distribution= e/error= x/exclude= exclusive? export= extra= B/extra-node-info= gid= gpu-bind= \
    gpu-freq= G/gpus= gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= hint= H/hold \
    i/input= J/job-name= L/licenses= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= \
    mem-per-gpu= mincpus= network= nice? k/no-kill? F/nodefile= w/nodelist= N/nodes= n/ntasks= \
    ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= open-mode= o/output= \
    O/overcommit s/oversubscribe p/partition= power= prefer= priority= profile= propagate? q/qos= \
    Q/quiet reboot reservation= signal= sockets-per-node= spread-job switches= tasks-per-node= \
    test-only thread-spec= threads-per-core= t/time= time-min= tmp= tres-bind= tres-per-task= uid= \
    use-min-nodes v/verbose wckey=";
const SBATCH: &str = "a/array= batch= export-file= get-user-env? ignore-pbs kill-on-invalid-dep= \
    no-requeue parsable requeue W/wait wait-all-nodes= wrap=";
const SRUN: &str = "accel-bind= bcast? cpu-bind= cpu_bind= X/disable-status epilog= exact I/immediate? \
    jobid= K/kill-on-bad-exit? l/label mem_bind= mpi= multi-prog overlap E/preserve-env prolog= pty \
    quit-on-interrupt r/relative= resv-ports? slurmd-debug= task-epilog= task-prolog= u/unbuffered W/wait=";

struct Known {
    letter: Option<char>,
    name: &'static str,
    value: Option<char>,
}

fn known(tool: Tool) -> impl Iterator<Item = Known> {
    let own = if tool == Tool::Sbatch { SBATCH } else { SRUN };
    BOTH.split_whitespace().chain(own.split_whitespace()).map(|entry| {
        let (letter, name) = entry.split_once('/').unwrap_or(("", entry));
        let value = name.chars().next_back().filter(|last| "=?".contains(*last));
        Known { letter: letter.chars().next(), name: name.trim_end_matches(['=', '?']), value }
    })
}

/// A name can be cut short, as long as it stays one option's.
fn by_name(tool: Tool, name: &str) -> Result<Known, OptionError> {
    let mut alike = Vec::from_iter(known(tool).filter(|it| it.name.starts_with(name)));
    match alike.iter().position(|it| it.name == name) {
        Some(at) => Ok(alike.remove(at)),
        None if alike.len() == 1 => Ok(alike.remove(0)),
        None if alike.is_empty() || name.is_empty() => {
            Err(OptionError::Unknown(format!("--{name}")))
        }
        None => {
            let names = alike.iter().map(|it| it.name).take(6).collect();
            Err(OptionError::Ambiguous(format!("--{name}"), names))
        }
    }
}

/// Reads options up to the first word that is none, and returns them with the number of words that they take.
pub fn parse(tool: Tool, words: &[String]) -> Result<(Vec<Given>, usize), OptionError> {
    let (mut all, mut rest) = (Vec::new(), words.iter().peekable());
    while let Some(word) = rest.next_if(|word| word.starts_with('-') && word.len() > 1) {
        let mut add = |Known { name, value: kind, .. }, joined: Option<&str>| {
            let value = match (kind, joined) {
                (None, Some(_)) => return Err(OptionError::Value(name)),
                (Some('='), None) => Some(rest.next().ok_or(OptionError::NoValue(name))?.clone()),
                _ => joined.map(String::from),
            };
            all.push(Given { name, value });
            Ok(())
        };
        match word.strip_prefix("--") {
            Some("") => break,
            Some(long) => {
                let (name, joined) = long.split_once('=').unzip();
                add(by_name(tool, name.unwrap_or(long))?, joined)?
            }
            None => {
                for (at, letter) in word.char_indices().skip(1) {
                    let option = known(tool).find(|it| it.letter == Some(letter));
                    let option =
                        option.ok_or_else(|| OptionError::Unknown(format!("-{letter}")))?;
                    if option.value.is_some() {
                        add(option, Some(&word[at + 1..]).filter(|it| !it.is_empty()))?;
                        break;
                    }
                    add(option, None)?;
                }
            }
        }
    }
    Ok((all, words.len() - rest.count()))
}
