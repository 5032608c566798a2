//! Following what an owner's ended holds left running, for as long as there is any.
//! Each owner has a thread, because a user can make reading their own processes stall.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{io, thread};

use common::Uid;

use super::{Core, Daemon};
use crate::budget::Work;
use crate::clock::Tick;
use crate::ledger::{Hold, ProcessId, Term, Trail, Uuid};
use crate::machine::Machine;
use crate::process::procfs::{self, Stat};
use crate::process::survivors::{Census, Meter};
use crate::process::watch::Pinned;

/// The process that has just reported a logout is still on its way out.
const EXITING: Duration = Duration::from_millis(2);
/// Looks come quickly at first, while a closed session's processes are dying, and then slow down.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LINGERING_PAUSE: Duration = Duration::from_secs(1);
/// On a held board a look only clears away trails that have gone cold.
const HELD_PAUSE: Duration = Duration::from_secs(30);

/// A board that lingers, or has trails.
struct Subject {
    uuid: Uuid,
    lingering: bool,
    trails: Vec<Trail>,
    /// The owner's processes on it.
    on_board: Vec<u32>,
}

fn subjects(machine: &Machine, owner: Uid) -> Vec<Subject> {
    let subjects = machine.ledger.boards().filter_map(|(uuid, board)| {
        let tenure = board.tenure.as_ref().filter(|tenure| tenure.uid == owner)?;
        Some(Subject {
            uuid: uuid.clone(),
            lingering: tenure.holds.is_empty(),
            trails: tenure.trails.clone(),
            on_board: tenure.pids_on_board().to_vec(),
        })
    });
    subjects.filter(|subject| subject.lingering || !subject.trails.is_empty()).collect()
}

fn census(owner: Uid, subjects: &[Subject]) -> io::Result<Option<Census>> {
    let trails: Vec<Trail> = subjects.iter().flat_map(|s| s.trails.iter().copied()).collect();
    if trails.is_empty() { Ok(None) } else { Census::take(owner, &trails).map(Some) }
}

impl Daemon {
    /// Has the owner's boards looked at now.
    pub(super) fn survey(&'static self, core: &mut Core, owner: Uid) {
        if let Some(poke) = core.surveyors.get(&owner) {
            let _ = poke.try_send(());
        } else if !subjects(&core.machine, owner).is_empty() {
            let (poke, pokes) = mpsc::sync_channel(1);
            match thread::Builder::new()
                .name("survey".into())
                .spawn(move || self.follow(owner, pokes))
            {
                Ok(_) => drop(core.surveyors.insert(owner, poke)),
                Err(error) => log::error!("cannot start a thread to follow uid {owner}: {error}"),
            }
        }
    }

    fn follow(&'static self, owner: Uid, pokes: Receiver<()>) {
        let mut meters = HashMap::<Uuid, Meter>::new();
        let mut pause = FIRST_PAUSE;
        loop {
            if pause == FIRST_PAUSE {
                thread::sleep(EXITING);
            }
            let mut core = self.core.lock();
            let (subjects, linger) =
                (subjects(&core.machine, owner), core.machine.config.login.linger);
            if subjects.is_empty() {
                core.surveyors.remove(&owner);
                return;
            }
            drop(core);

            meters.retain(|uuid, _| subjects.iter().any(|subject| subject.uuid == *uuid));
            let charge = self.budgets.wait(owner, Work::Survey);
            if let Err(error) = self.look(owner, &subjects, &mut meters, linger) {
                log::error!("cannot list the processes of uid {owner}: {error}");
            }
            drop(charge);
            let lingering = subjects.iter().any(|subject| subject.lingering);
            let longest = if lingering { LINGERING_PAUSE } else { HELD_PAUSE };
            pause = pokes.recv_timeout(pause).map_or((pause * 2).min(longest), |()| FIRST_PAUSE);
        }
    }

    fn look(
        &'static self,
        owner: Uid,
        subjects: &[Subject],
        meters: &mut HashMap<Uuid, Meter>,
        linger: Duration,
    ) -> io::Result<()> {
        let cold = |census: &Option<Census>, trail: Trail| {
            census.as_ref().is_some_and(|census| census.survivors(trail).next().is_none())
        };
        // A process that forks and exits while `/proc` is being listed can slip through one census,
        // so a trail is gone only when two in a row find it cold.
        let first = census(owner, subjects)?;
        let any_cold = subjects.iter().flat_map(|s| &s.trails).any(|trail| cold(&first, *trail));
        let second = if any_cold { census(owner, subjects)? } else { None };

        for Subject { uuid, trails, on_board, .. } in subjects {
            let carried_on = |trail: Trail| {
                let mut successors = first.iter().flat_map(|census| census.successors(trail));
                successors.any(|(process, name)| self.carry_on(uuid, trail, process, name))
            };
            let is_over = |it: &Trail| (cold(&first, *it) && cold(&second, *it)) || carried_on(*it);
            let gone: Vec<Trail> = trails.iter().copied().filter(is_over).collect();
            let living: Vec<Stat> = on_board
                .iter()
                .filter_map(|pid| procfs::stat(*pid).ok().filter(|it| !it.dead))
                .collect();
            let has_exited = |pid: &u32| living.iter().all(|stat| stat.id.pid != *pid);
            let exited: Vec<u32> = on_board.iter().copied().filter(has_exited).collect();
            let survivors = first.iter().flat_map(|c| trails.iter().flat_map(|t| c.survivors(*t)));
            let processes: Vec<Stat> = survivors.chain(living).collect();
            let working =
                meters.entry(uuid.clone()).or_default().working(&processes, linger, Tick::now());
            self.update(|core, now| {
                core.machine.ledger.left_board(uuid, &exited);
                core.machine.ledger.surveyed(uuid, owner, &gone, working, now);
                if !gone.is_empty() {
                    core.unsaved.touch(uuid);
                }
            });
        }
        Ok(())
    }

    /// Gives the process a login hold in place of the one that left the trail. Says whether it did.
    fn carry_on(&'static self, uuid: &str, trail: Trail, process: ProcessId, name: &str) -> bool {
        let (Trail::Login { audit, .. }, Ok(pinned)) = (trail, Pinned::open(process)) else {
            return false;
        };
        let term = Term::Login { process, token: process.pid.into(), audit };
        self.update(|core, now| {
            let hold = Hold::new(term, now, None).for_program(name);
            core.machine.ledger.carry_on(uuid, trail, hold).is_some_and(|grant| {
                core.watch([pinned]).is_ok() && matches!(self.grant(core, &grant, now), Ok(Some(_)))
            })
        })
    }
}
