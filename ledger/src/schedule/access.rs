//! How a user's programs reach their boards: `CUDA_VISIBLE_DEVICES`, and the device nodes.

use common::status::Mode;
use common::{Index, Uid};

use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Returns the value of `CUDA_VISIBLE_DEVICES` for these boards.
    pub fn devices(&self, uuids: &[Uuid]) -> String {
        let indexes = self.indexes(uuids);
        // CUDA has no number for an instance.
        let by_uuid = self.exports_uuids() || indexes.iter().any(|index| index.is_instance());
        if by_uuid { uuids.join(",") } else { Index::list(&indexes) }
    }

    /// Returns whether `CUDA_VISIBLE_DEVICES` must name boards by UUID. CUDA counts only the boards
    /// that it can use whole, in the order of the PCI bus.
    pub(crate) fn exports_uuids(&self) -> bool {
        let whole =
            || self.inventory.slots().filter(|(at, _)| !at.is_instance()).map(|(_, slot)| slot);
        let is_uncounted =
            |slot: &Slot| slot.sample.as_ref().is_none_or(|it| it.readings.mig == Some(true));
        let is_lost = |board: &Board| !board.index.is_instance() && board.usage().is_none();
        let addresses = whole().filter_map(|slot| slot.facts.as_ref()?.pci_bus_id.as_ref());
        match self.policy.export {
            // Under the filter, CUDA counts only the boards that the user owns.
            _ if self.policy.enforcement == Mode::Deny || self.filter.in_force => true,
            Export::Auto => {
                whole().any(is_uncounted)
                    || self.boards.values().any(is_lost)
                    || !addresses.is_sorted()
            }
            Export::Index => false,
            Export::Uuid => true,
        }
    }

    /// Returns who may open which node in `deny` mode: each board's owners, and nobody else.
    pub fn node_access(&self) -> impl Iterator<Item = (Node, Uid)> {
        self.boards.values().flat_map(|board| {
            let nodes = self.inventory.nodes(board.index);
            board.owners().flat_map(move |owner| nodes.iter().map(move |node| (*node, owner)))
        })
    }

    /// Returns the nodes to which a job is confined, and its `CUDA_VISIBLE_DEVICES` once it is.
    pub fn confinement(&self, job: ProcessId, token: u64) -> Result<(Vec<Node>, String), Refusal> {
        let is_its_own = |hold: &Hold| hold.job() == Some(job) && hold.token == Some(token);
        let mut boards = self.boards_by_index();
        boards.retain(|board| board.holds().any(is_its_own));
        let nodes: Vec<Node> =
            boards.iter().flat_map(|it| self.inventory.nodes(it.index)).copied().collect();
        let by_uuid =
            self.policy.export == Export::Uuid || boards.iter().any(|it| it.index.is_instance());
        let name = |(ordinal, board): (usize, &&Board)| match by_uuid {
            true => board.uuid.clone(),
            false => ordinal.to_string(),
        };
        let devices = boards.iter().enumerate().map(name).collect::<Vec<_>>().join(",");
        if nodes.is_empty() { Err(Refusal::NoSuchJob) } else { Ok((nodes, devices)) }
    }
}
