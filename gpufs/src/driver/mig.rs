//! Reading the instances of a board in MIG mode. They are listed anew with each sample.

use std::collections::HashMap;

use common::status::Readings;
use common::text::escape;
use ledger::Uuid;
use ledger::{Facts, Instance, Sample};

use super::gpu::{Code, Gpu, Result};
use super::nodes;
use super::processes::{Activity, Processes};
use super::readings::lasting;
use super::sample;
use crate::host::clock;

#[derive(Default)]
pub struct Instances(HashMap<Uuid, (Facts, Processes)>);

impl Instances {
    /// Samples each of a board's instances. `whole` is the sample of the board itself, and `board`
    /// its facts.
    pub fn take(
        &mut self,
        gpu: &dyn Gpu,
        board: &Facts,
        whole: &Sample,
        full: bool,
    ) -> Result<Vec<Instance>> {
        let mut known = std::mem::take(&mut self.0);
        let mut instances = Vec::new();
        let most = if whole.readings.mig == Some(true) { gpu.most_instances()? } else { 0 };
        for number in 0..most {
            let instance = match gpu.instance(number) {
                // Instance numbers have gaps, and a daemon that is not root may be kept from any
                // instance.
                Err(Code::NOT_FOUND | Code::NO_PERMISSION) => continue,
                answer => answer?,
            };
            let (uuid, ids) = (sample::uuid(&*instance)?, lasting(instance.instance_ids())?);
            // An instance that is made again has its old UUID, and perhaps other ids.
            let same = |(facts, _): &(Facts, _)| facts.instance_ids == ids;
            let (facts, mut processes) = match known.remove(&uuid).filter(same) {
                Some(known) => known,
                None => (facts(&*instance, uuid, ids, board)?, Processes::default()),
            };
            let sample = read(&*instance, &facts, &mut processes, &whole.readings, full);
            if sample.is_err() {
                processes = Processes::default();
            }
            let sample = sample.map_err(Into::into);
            instances.push(Instance { number, facts: facts.clone(), sample });
            self.0.insert(facts.uuid.clone(), (facts, processes));
        }
        Ok(instances)
    }
}

fn facts(instance: &dyn Gpu, uuid: Uuid, ids: Option<(u32, u32)>, board: &Facts) -> Result<Facts> {
    let nodes = board.minor.map(|minor| nodes::of_instance(minor, ids));
    Ok(Facts {
        uuid,
        name: lasting(instance.name())?.map(escape),
        memory_total: lasting(instance.memory())?.map(|memory| memory.total >> 20),
        supported_clocks: Vec::new(),
        nodes: nodes.unwrap_or_default(),
        instance_ids: ids,
        ..board.clone()
    })
}

/// Samples an instance. It has no load by which to tell that it is in use, so neither its memory
/// nor its processes may fail to be read.
fn read(
    instance: &dyn Gpu,
    facts: &Facts,
    processes: &mut Processes,
    whole: &Readings,
    full: bool,
) -> Result<Sample> {
    let started = clock::now();
    let memory = instance.memory()?;
    let processes =
        processes.read(instance, false, Activity::of(facts, Some(memory), None), full)?;
    let readings = Readings {
        memory_used: Some(memory.used >> 20),
        memory_total: Some(memory.total >> 20),
        mig: None,
        ..whole.clone()
    };
    Ok(Sample { started, readings, processes })
}
