//! What the proxy before Docker is told.

use common::Index;
use common::container::{Admitted, Gpus};

use super::View;
use crate::model::*;
use crate::schedule::ContainerRequest;

impl View<'_> {
    /// Returns the answer to the proxy for a container that has its boards.
    pub fn admitted(self, id: RequestId, request: &ContainerRequest) -> Admitted {
        let ledger = self.ledger;
        let boards = ledger.container_boards(&request.hold);
        let named = match &request.gpus {
            Gpus::Preferred(names) => ledger.find_containers_boards(names).unwrap_or_default(),
            _ => Vec::new(),
        };
        let missed = Vec::from_iter(named.iter().filter(|it| !boards.contains(it)));
        let holders = missed.iter().filter_map(|uuid| self.board_by_uuid(uuid));
        let holders = Vec::from_iter(holders.map(|it| format!("{} {}", it.index, it.holder())));
        let in_job = ledger.is_stoppable(id);
        let warning = (!missed.is_empty()).then(|| {
            format!(
                "gpulock: this container has GPU {} in place of GPU {} ({}).",
                Index::list(&ledger.indexes(&boards)),
                Index::list(&ledger.indexes(&named)),
                if in_job { "a job has only its own".into() } else { holders.join(", ") }
            )
        });
        let whole = ledger.indexes(&boards).into_iter().filter(|index| !index.is_instance());
        let minors = whole.filter_map(|index| ledger.inventory.facts(index)?.minor).collect();
        Admitted { maker: id.user, boards: self.granted(id, &boards), in_job, minors, warning }
    }

    /// Adds to the refusal of a container that exists which boards it needs, and how to get those or others.
    pub fn advise_container(self, refusal: Refusal, gpus: &Gpus, name: &str) -> Refusal {
        let Gpus::Named(names) = gpus else { return refusal };
        let Ok(boards) =
            self.ledger.find_boards(names).map(|all| Index::list(&self.ledger.indexes(&all)))
        else {
            return refusal;
        };
        let advice = format!(
            "This container was made with GPU {boards}, which 'gpulock run --gpu {boards} -- docker start {name}' \
             waits for. For others, make it anew, as Compose's --force-recreate does."
        );
        Refusal::Advised { refusal: refusal.into(), advice }
    }
}
