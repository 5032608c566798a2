//! What the proxy before Docker asks for its clients' containers.

use common::container::{self, Admit, Admitted, Client, PROXY_CGROUP};
use common::text::{escape, shorten};
use ledger::{
    Asker, ContainerRequest, HAND_OVER_TIMEOUT, HoldRequest, ProcessId, Refusal, RequestId, Size,
    Term, Tick, Verdict,
};

use super::transaction::Transaction;
use super::{Engine, NAME_TIMEOUT, enforcement, logins, requests};
use crate::host::caller::Caller;
use crate::host::peer::Peer;
use crate::host::procfs::{self, Stat};
use crate::host::watch::Pinned;
use crate::host::{clock, containers};

const MAX_NAME: usize = 128;

/// This is proof that the peer is the proxy. Whoever can use Docker is root in all but name.
pub struct Proxy(ProcessId);

impl Proxy {
    pub fn check(peer: &mut Peer) -> Result<Proxy, Refusal> {
        let is_proxy =
            peer.uid == 0 || procfs::cgroup(peer.pid).is_some_and(|it| it == PROXY_CGROUP);
        peer.identify().process.filter(|_| is_proxy).map(Proxy).ok_or(Refusal::SpeaksForAnother)
    }
}

/// Returns `None` for a container that is to be left as it is.
pub fn admit(
    engine: &'static Engine,
    proxy: &Proxy,
    asked: &Admit,
    arrived: Tick,
) -> Result<Option<Admitted>, Refusal> {
    let client = asked.client.map(user_behind);
    let user = asked.maker.or(client.map(|it| it.user)).ok_or(Refusal::SpeaksForAnother)?;
    let Ok(running) = asked.pid.map(first_process).transpose() else { return Ok(None) };
    let term = running.map_or(Term::Starting { proxy: proxy.0 }, |it| Term::Process(it.id));
    let deadline = arrived + HAND_OVER_TIMEOUT;
    engine.names.prepare(user, arrived + NAME_TIMEOUT);
    let (name, exists) = (shorten(&escape(&asked.name), MAX_NAME), asked.maker.is_some());
    let size =
        if exists { Size::of(asked.share) } else { logins::size_for(engine, user, deadline) };
    let hold =
        HoldRequest { token: Some(asked.token), size, ..HoldRequest::new(user, term, arrived) };
    let own =
        client.filter(|it| it.user == user).and_then(|it| Some((it.process?.pid, it.lineage())));
    let own = asked.replaces.map(|pid| (pid, Vec::new())).or(own);
    let request = ContainerRequest {
        gpus: asked.gpus.clone(),
        needs_size: exists,
        hold: hold.for_program(&container::shown(&name)),
        lineage: own.map(|(pid, above)| [vec![pid], above].concat()).unwrap_or_default(),
    };
    if engine.read(|view| view.ledger.leaves_container_alone(&request)) {
        return Ok(None);
    }
    enforcement::expect_containers(engine, user);
    let id = RequestId { user, token: asked.token };
    let advise = |refusal: Refusal| match refusal {
        Refusal::NoSuchProcess { .. } => refusal,
        _ if !exists || client.is_none() || refusal.fault().may_pass() => refusal,
        _ => engine.read(|view| view.advise_container(refusal, &asked.gpus, &name)),
    };
    take(engine, id, &request, deadline).map(Some).map_err(advise).or_else(|refusal| {
        match refusal.verdict(client.is_some(), running.map(|it| it.age())) {
            Verdict::LeftAlone => return Ok(None),
            Verdict::Refused => {}
            Verdict::Stopped => {
                let why = refusal.sentence(&|uid| engine.names.user(uid), Asker::Other);
                engine.update(|ledger| ledger.tell_of_stopped_container(user, &name, why));
            }
        }
        Err(refusal)
    })
}

/// After `su` or `sudo`, and in a tmux that was started there, the user is still the one who logged in.
fn user_behind(Client { uid, pid }: Client) -> Caller {
    let caller = Caller::identify(uid, pid);
    let logged_in = procfs::login_uid(pid)
        .filter(|_| caller.user == 0 && containers::of_process(pid).is_none());
    Caller { user: logged_in.unwrap_or(caller.user), ..caller }
}

/// The pid is Docker's word of a moment ago, and may be another process's by now.
fn first_process(pid: u32) -> Result<Stat, Refusal> {
    let stat = procfs::stat(pid).ok().filter(|_| containers::maker_of_process(pid).is_some());
    stat.ok_or(Refusal::NoSuchProcess { pid })
}

fn take(
    engine: &'static Engine,
    id: RequestId,
    request: &ContainerRequest,
    deadline: Tick,
) -> Result<Admitted, Refusal> {
    let holder = Vec::from_iter(request.hold.term.process().map(Pinned::open).transpose()?);
    requests::learn_limits(engine, id.user, deadline);
    let mut transaction = Transaction::begin(engine, Some(id.user));
    transaction.wait_while(deadline, |ledger| ledger.is_starting(clock::now()));
    if transaction.ledger.container_boards(&request.hold).is_empty() {
        let plan = transaction.ledger.plan_container(request)?;
        if let Some(lacking) = &plan.lacking {
            requests::acquire_within(&mut transaction, lacking, &holder, deadline)
                .map_err(|refusal| plan.explain(refusal))?;
        }
        let proposal = transaction.ledger.propose_container(&plan);
        let stored =
            proposal.and_then(|it| it.map(|it| transaction.commit(it, &holder)).transpose());
        if stored.is_err() {
            transaction.ledger.withdraw(id);
        }
        transaction.finish();
        stored?;
    }
    Ok(engine.view(&transaction.ledger).admitted(id, request))
}

/// The container that was admitted under this token has started, and may have exited again.
pub fn started(
    engine: &'static Engine,
    by: &Proxy,
    token: u64,
    pid: u32,
    name: &str,
) -> Result<(), Refusal> {
    let (process, pinned) =
        match first_process(pid).and_then(|it| Ok((it.id, Pinned::open(it.id)?))) {
            Err(Refusal::NoSuchProcess { .. }) => {
                dropped(engine, by, token);
                return Ok(());
            }
            found => found?,
        };
    Transaction::run(engine, |core| {
        core.watcher.add(&pinned).map_err(|error| Refusal::trouble("watch the process", error))?;
        core.ledger.start_container(token, process, &escape(name))
    })
}

pub fn dropped(engine: &'static Engine, _: &Proxy, token: u64) {
    engine.update(|ledger| ledger.drop_container(token));
}
