//! Containers, as the proxy before Docker asks for them.

use common::Uid;
use common::container::Gpus;
use ledger::*;

use crate::server::*;
use crate::verbs::*;

pub const PROXY: u32 = 999;

fn named(board: u32) -> Gpus {
    Gpus::Named(vec![board.to_string()])
}

fn preferred(boards: &[u32]) -> Gpus {
    Gpus::Preferred(boards.iter().map(u32::to_string).collect())
}

impl Server {
    /// Asks for a container's boards, from inside the job with that pid if there is one.
    pub fn admit(
        &mut self,
        user: Uid,
        gpus: Gpus,
        token: u32,
        job: Option<u32>,
    ) -> Result<Vec<u32>, Refusal> {
        let term = Term::Starting { proxy: process(PROXY) };
        let (token, size) = (u64::from(token), self.ledger.policy().shares.login);
        let hold = HoldRequest {
            token: Some(token),
            size,
            ..HoldRequest::new(user, term, self.clock.now)
        };
        let request =
            ContainerRequest { gpus, hold, needs_size: false, lineage: Vec::from_iter(job) };
        let plan = self.command(|ledger| ledger.plan_container(&request))?;
        if let Some(Request { want, hold }) = plan.lacking.clone() {
            self.request(want, hold).map_err(|refusal| plan.explain(refusal))?;
        }
        let proposal = self.ledger.propose_container(&plan);
        let proposal = proposal.inspect_err(|_| self.command(|it| it.drop_container(token)))?;
        proposal.map(|proposal| self.commit(proposal, Some(process(PROXY))));
        let boards = self.ledger.indexes(&self.ledger.container_boards(&plan.hold));
        Ok(boards.into_iter().map(|index| index.board).collect())
    }

    /// This is `docker run -d`. The token is also the pid of the container's first process.
    pub fn container(
        &mut self,
        user: Uid,
        gpus: Gpus,
        pid: u32,
        job: Option<u32>,
    ) -> Result<Vec<u32>, Refusal> {
        let boards = self.admit(user, gpus, pid, job)?;
        self.command(|ledger| ledger.start_container(pid.into(), process(pid), "web"))?;
        Ok(boards)
    }
}

#[test]
fn all_means_the_boards_of_logins_and_locks_and_not_those_of_other_jobs() {
    let mut server = Server::new(5, defaults());
    assert_eq!(server.job(ALICE, 1, 1), [0]);
    assert_eq!(server.container(ALICE, Gpus::All, 10, None), Ok(vec![1]));
    assert_eq!(server.container(ALICE, Gpus::All, 11, None), Ok(vec![1]));
    [3, 4].into_iter().for_each(|board| _ = server.lock(ALICE, board, None).unwrap());
    assert_eq!(server.container(ALICE, Gpus::All, 12, None), Ok(vec![3, 4]));
    assert_eq!(server.container(ALICE, named(0), 13, None), Ok(vec![0]));
    assert_eq!(server.holders(), "0 alice, 1 alice, 2 free, 3 alice, 4 alice");
}

#[test]
fn a_count_takes_only_what_is_lacking_and_all_or_nothing() {
    let mut server = Server::new(3, defaults());
    server.login(ALICE, 1).unwrap();
    server.login(BOB, 2).unwrap();
    assert_eq!(
        server.container(BOB, Gpus::Count(3), 10, None),
        Err(Refusal::TooFew { wanted: 3, available: 2 })
    );
    assert_eq!(server.holders(), "0 alice, 1 bob, 2 free");
    assert_eq!(
        server.container(BOB, named(0), 11, None),
        Err(Refusal::Owned { board: 0.into(), owner: ALICE })
    );
    assert_eq!(server.container(BOB, Gpus::Count(2), 12, None), Ok(vec![1, 2]));
    server.log_out(BOB, 2);
    server.pass(HOUR);
    assert_eq!(server.holders(), "0 alice, 1 bob, 2 bob");
    assert_eq!(server.job(CAROL, 2, 3), WAITS);
    assert_eq!(server.end(BOB, 12), [3]);
}

#[test]
fn a_container_that_never_starts_frees_its_board_and_so_does_the_proxys_exit() {
    let mut server = Server::new(2, defaults());
    server.admit(ALICE, Gpus::All, 10, None).unwrap();
    server.admit(BOB, Gpus::All, 11, None).unwrap();
    server.crash();
    server.command(|ledger| ledger.drop_container(10));
    server.started();
    assert_eq!(server.holders(), "0 free, 1 bob");
    server.container(ALICE, Gpus::All, 12, None).unwrap();
    server.command(|ledger| ledger.drop_container(12));
    server.exit(PROXY);
    server.started();
    assert_eq!(server.holders(), "0 alice, 1 free");
}

#[test]
fn a_jobs_container_keeps_its_boards_and_its_time_limit_after_the_job_has_exited() {
    let mut server = Server::new(3, defaults());
    server.lock(ALICE, 0, None).unwrap();
    server.job(ALICE, 1, 1);
    assert_eq!(server.timed_job(ALICE, 1, 2, HOUR), [1]);
    let beyond = Err(Refusal::BeyondJob { boards: vec![1.into()] });
    assert_eq!(server.container(ALICE, named(0), 10, Some(2)), beyond);
    assert_eq!(server.container(ALICE, Gpus::Count(2), 10, Some(2)), beyond);
    server.pass(10 * MINUTE);
    assert_eq!(server.container(ALICE, Gpus::All, 10, Some(2)), Ok(vec![1]));
    server.end(ALICE, 2);
    server.crash();
    server.pass(49 * MINUTE);
    assert_eq!(
        (server.holders().as_str(), server.being_stopped()),
        ("0 alice, 1 alice, 2 free", vec![])
    );
    server.pass(MINUTE + 5);
    assert_eq!(server.being_stopped(), [10]);
}

#[test]
fn a_preempted_job_takes_its_containers_along_and_can_start_no_more() {
    let mut server = Server::new(1, defaults());
    server.preemptible_job(ALICE, 1, 1);
    server.container(ALICE, Gpus::All, 10, Some(1)).unwrap();
    server.admit(ALICE, Gpus::All, 11, Some(1)).unwrap();
    assert_eq!((server.job(BOB, 1, 2), server.being_stopped()), (vec![], vec![1, 10]));
    assert_eq!(
        server.command(|ledger| ledger.start_container(11, process(11), "late")),
        Err(Refusal::NoSuchJob)
    );
    assert_eq!(server.admit(ALICE, Gpus::All, 12, Some(1)), Err(Refusal::JobIsStopping));
    assert_eq!([server.end(ALICE, 1), server.end(ALICE, 10)], [vec![], vec![2]]);
}

#[test]
fn a_container_does_not_get_round_a_reservation() {
    let mut server = Server::new(2, defaults());
    server.job(ALICE, 1, 1);
    assert_eq!(server.job(BOB, 2, 2), WAITS);
    let reserved = Refusal::Reserved { board: 1.into(), waiter: BOB };
    assert_eq!(server.container(CAROL, named(1), 10, None), Err(reserved));
    assert!(server.container(CAROL, Gpus::All, 10, None).is_err());
    assert_eq!(server.end(ALICE, 1), [2]);
}

#[test]
fn a_container_lies_in_its_makers_share_and_keeps_that_after_the_logout() {
    let mut server = crate::shares::with_login_shares(1);
    server.login(ALICE, 1).unwrap();
    for (user, pid) in [(ALICE, 10), (ALICE, 11), (BOB, 12)] {
        assert_eq!(server.container(user, Gpus::All, pid, None), Ok(vec![0]));
    }
    server.log_out(ALICE, 1);
    server.pass(HOUR);
    assert_eq!((server.shares(), server.notices()), (vec!["alice 4000, bob 4000".into()], vec![]));
}

#[test]
fn a_name_gives_that_board_if_it_can_be_had_and_otherwise_one_of_its_makers() {
    let mut server = Server::new(4, defaults());
    server.login(ALICE, 1).unwrap();
    server.login(BOB, 2).unwrap();
    assert_eq!(server.container(BOB, preferred(&[0]), 10, None), Ok(vec![1]));
    assert_eq!(server.container(BOB, preferred(&[0, 3]), 11, None), Ok(vec![1, 3]));
    assert_eq!(server.container(CAROL, preferred(&[0]), 12, None), Ok(vec![2]));
    assert_eq!(server.container(CAROL, preferred(&[0]), 13, None), Ok(vec![2]));
    let too_few = Err(Refusal::TooFew { wanted: 2, available: 1 });
    assert_eq!(server.container(ALICE, preferred(&[0, 1]), 14, None), too_few);
    assert_eq!(server.job(ALICE, 1, 3), [0]);
    assert_eq!(server.container(ALICE, preferred(&[2]), 15, Some(3)), Ok(vec![0]));
}
