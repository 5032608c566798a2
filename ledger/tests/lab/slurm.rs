//! Boards that only Slurm gives out.

use common::Uid;
use common::slurm::SlurmJob;
use ledger::*;

use crate::server::*;
use crate::verbs::*;

fn policy(boards: &[u32]) -> Policy {
    Policy {
        slurm: boards.iter().map(|board| BoardName::Uuid(uuid(*board))).collect(),
        ..defaults()
    }
}

fn run_in_slurm(server: &mut Server, jobs: &[(u64, Uid, usize)]) {
    let jobs = jobs.iter().map(|&(id, user, number)| SlurmJob {
        id,
        user,
        numbers: vec![number],
        by_bus: false,
    });
    server.command(|ledger| ledger.set_slurm_jobs(jobs.collect()));
    server.pass(1);
}

#[test]
fn only_a_preemptible_job_gets_an_idle_board_of_slurms_and_slurms_job_waits_until_it_has_gone() {
    let mut server = Server::new(3, policy(&[1, 2]));
    assert_eq!(server.login(ALICE, 1).unwrap(), [0]);
    assert!(server.login(BOB, 2).is_err() && server.lock(BOB, 1, None).is_err());
    assert!(matches!(server.run(BOB, 2, 3), Err(Refusal::NeverEnough { possible: 1, .. })));
    assert_eq!(server.preemptible_job(BOB, 2, 4), [1, 2]);

    run_in_slurm(&mut server, &[(70, CAROL, 1)]);
    assert_eq!(
        (server.being_stopped(), server.ledger.slurm_boards(70)),
        (vec![4], (vec![uuid(2)], false))
    );
    server.end(BOB, 4);
    server.pass(1);
    assert!(server.ledger.slurm_boards(70).1);
    assert_eq!(server.holders(), "0 alice, 1 Slurm's, 2 carol");
    assert_eq!(server.preemptible_job(CAROL, 2, 5), [0; 0]);
}

#[test]
fn a_board_that_moves_to_slurm_stays_its_owners_and_a_job_keeps_one_that_moves_back() {
    let mut server = Server::new(2, defaults());
    server.lock(ALICE, 0, None).unwrap();
    server.command(|ledger| ledger.reconfigure(policy(&[0, 1])));
    run_in_slurm(&mut server, &[(70, BOB, 0), (71, CAROL, 1)]);
    assert_eq!(
        (server.holders().as_str(), server.ledger.slurm_boards(70).1),
        ("0 alice, 1 carol", false)
    );

    server.command(|ledger| ledger.reconfigure(defaults()));
    server.crash();
    run_in_slurm(&mut server, &[(71, CAROL, 1)]);
    assert_eq!(server.holders(), "0 alice, 1 carol");
    run_in_slurm(&mut server, &[]);
    assert_eq!(server.holders(), "0 alice, 1 free");
}
