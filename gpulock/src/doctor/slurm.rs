//! Checking that Slurm and gpulock agree on whose each board is to give out.

use common::Index;
use common::status::{BoardStatus, Status};

use super::Report;
use crate::slurm::config::{device_files, main_file, read};

pub fn check(report: &mut Report, status: &Status) {
    let config = main_file();
    let gres = config.with_file_name("gres.conf");
    let boards = |picks: &dyn Fn(&BoardStatus) -> bool| -> Vec<Index> {
        let whole = status.boards.iter().filter(|board| !board.index.is_instance());
        whole.filter(|board| picks(board)).map(|board| board.index).collect()
    };
    let (ours, files) = (boards(&|board| board.slurm), device_files(&read(&gres), &status.host));
    let theirs = boards(&|board| {
        files.as_ref().is_none_or(|files| {
            board.minor.is_some_and(|it| files.contains(&format!("/dev/nvidia{it}")))
        })
    });
    let (gres, list) =
        (
            gres.display(),
            |boards: &[Index]| if boards.is_empty() { "none".into() } else { Index::list(boards) },
        );
    if ours != theirs {
        let what = format!(
            "{gres} gives Slurm GPU {}, and boards.slurm has {}",
            list(&theirs),
            list(&ours)
        );
        return report.fault(
            "slurm",
            what,
            "list the same boards in both, and reload both daemons",
        );
    }
    if ours.is_empty() {
        return;
    }
    report.fine("slurm", format!("{gres} and boards.slurm both have GPU {}", list(&ours)));
    let lines = read(&config);
    for key in ["Prolog", "Epilog"] {
        if !lines.iter().any(|line| line.contains_key(&key.to_lowercase())) {
            let what =
                format!("{} has no {key}, so gpulock cannot follow Slurm's jobs", config.display());
            report.fault("slurm", what, "add gpulock's, as 'man gpulock-slurm' shows");
        }
    }
}
