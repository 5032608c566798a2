//! What administrators decide about the boards: the policy, blocks, settings and the device filter.

use std::collections::BTreeMap;

use common::status::{Mode, State};
use common::{Index, Uid};

use crate::ledger::Ledger;
use crate::model::*;

impl Ledger {
    /// Goes by a new policy from now on.
    pub fn reconfigure(&mut self, policy: Policy) {
        self.set_policy(policy);
        // The rules for what is in use are applied to samples as they come.
        let boards = self.inventory.slots().filter(|(index, _)| !index.is_instance());
        self.outbox.effects.extend(boards.map(|(index, _)| Effect::Sample(index.board)));
    }

    pub(crate) fn set_policy(&mut self, policy: Policy) {
        self.limits =
            LimitTable { strangers: policy.limits.of_stranger(), ..LimitTable::default() };
        (self.plan.boards_changed, self.outbox.replan) = (true, true);
        self.policy = policy;
        self.apply_blocks();
    }

    /// Announces something that has happened to the daemon itself.
    pub fn announce(&mut self, event: Event) {
        self.outbox.announce(None, event);
    }

    /// Returns all the blocks as they would be with this board blocked or unblocked, unless that
    /// changes nothing. Blocks outlast a reboot: store them, and then call [`block`](Self::block).
    pub fn propose_block(
        &self,
        (index, uuid): (Index, &str),
        on: bool,
        by: Uid,
    ) -> Result<Option<Blocks>, Refusal> {
        if !on && self.policy.excludes(index, uuid) {
            return Err(Refusal::Excluded { board: index });
        }
        let mut blocks = self.blocks.clone();
        blocks.remove(uuid);
        if on {
            blocks.insert(uuid.into(), Some(Block { uid: by, time: self.clock.show(self.now()) }));
        }
        Ok((on != self.blocks.contains_key(uuid)).then_some(blocks))
    }

    /// Takes up the blocks that were proposed for this board. Its instances' owners are told too.
    pub fn block(&mut self, blocks: Blocks, uuid: &str, by: Uid) {
        let on = blocks.contains_key(uuid);
        self.set_blocks(blocks);
        self.announce_setting(uuid, ("blocked", u8::from(on).to_string()), Some(by));
        let blocked = self.boards.get(uuid).map(|board| board.index).filter(|_| on);
        self.edit_all(|board, log| {
            if blocked == Some(board.index) || blocked == Some(board.index.whole()) {
                board
                    .owners()
                    .filter(|it| *it != by)
                    .for_each(|it| log.notify(it, News::Blocked { by }));
            }
        });
    }

    pub fn set_blocks(&mut self, blocks: Blocks) {
        (self.blocks, self.outbox.replan) = (blocks, true);
        self.apply_blocks();
    }

    pub(crate) fn apply_blocks(&mut self) {
        for (index, slot) in self.inventory.slots() {
            let Some(uuid) = slot.uuid() else { continue };
            // Whoever has held a board since before MIG mode would land on its first instance.
            let inherited = self.parent_of(index).is_some_and(|it| it.blocked || it.is_owned());
            let is_slurms = self.parent_of(index).is_some_and(|it| it.is_slurms)
                || self.policy.slurm.iter().any(|name| name.names(index, uuid));
            if let Some(board) = self.boards.get_mut(uuid) {
                board.is_slurms = is_slurms;
                board.blocked = inherited
                    || self.blocks.contains_key(uuid)
                    || self.policy.excludes(index, uuid);
            }
        }
    }

    /// Returns the whole board of which an instance is a part.
    pub(crate) fn parent_of(&self, index: Index) -> Option<&Board> {
        let slot = self.inventory.get(index.whole()).filter(|_| index.is_instance())?;
        self.boards.get(slot.uuid()?)
    }

    /// Returns the number under which the driver takes a setting for this board.
    pub fn number_for_setting(&self, (index, uuid): (Index, &str)) -> Result<u32, Refusal> {
        if index.is_instance() {
            return Err(Refusal::InstanceSetting { board: index });
        }
        let board = self.boards.get(uuid).filter(|board| board.state() != State::Lost);
        Ok(board.ok_or(Refusal::Lost { board: index })?.index.board)
    }

    /// Returns what has been set since boot, to be applied again whenever the driver starts.
    pub fn settings(&self) -> &BTreeMap<Uuid, Settings> {
        &self.settings
    }

    pub fn remember_settings(&mut self, uuid: Uuid, settings: Settings) {
        self.settings.insert(uuid, settings);
    }

    /// Announces that a board's file has been given this value.
    pub fn announce_setting(
        &mut self,
        uuid: &str,
        (file, value): (&'static str, String),
        by: Option<Uid>,
    ) {
        self.edit(uuid, |_, log| log.announce(by, Event::Set { file, value }));
    }

    /// Notes whether the device filter is in force, and what is wrong with it. Returns whether that is news.
    pub fn set_filter(&mut self, in_force: bool, error: Option<String>) -> bool {
        let state = FilterState { in_force, error: error.clone() };
        let is_news = std::mem::replace(&mut self.filter, state) != self.filter;
        if is_news {
            self.announce(Event::Enforcement { mode: self.enforcement(), error });
        }
        is_news
    }

    /// Returns what is done about an intruder, which is `warn` where `deny` is asked for and cannot be had.
    pub fn enforcement(&self) -> Mode {
        match self.policy.enforcement {
            _ if self.filter.in_force => Mode::Deny,
            Mode::Off => Mode::Off,
            Mode::Warn | Mode::Steer | Mode::Deny => Mode::Warn,
        }
    }

    pub fn set_library(&mut self, path: Option<String>) {
        self.library = path;
    }

    pub fn steers(&self) -> bool {
        self.library.is_some() && matches!(self.policy.enforcement, Mode::Steer | Mode::Deny)
    }

    /// Returns each board with the user in whose name the old scripts should find it locked.
    pub fn lock_holders(&self) -> Vec<(Uuid, Index, Option<Uid>)> {
        let holder = |board: &Board| board.principals().next().map(|own| own.user);
        self.boards.values().map(|it| (it.uuid.clone(), it.index, holder(it))).collect()
    }

    /// Notes who has a board by one of the old scripts' locks, and returns whether that is news. Under
    /// the filter such a lock gives nobody a board and could only keep others off it, so it is ignored.
    pub fn set_script_lock(&mut self, uuid: &str, holder: Option<Uid>) -> bool {
        let holder = holder.filter(|_| !self.filter.in_force);
        let board = self.boards.get_mut(uuid);
        let is_news =
            board.is_some_and(|it| std::mem::replace(&mut it.script_lock, holder) != holder);
        self.outbox.replan |= is_news;
        is_news
    }
}
