//! Changing a board's settings: checked first, read back after, and whole or not at all.

use common::protocol::Fault;
use common::status::{ClockRange, Clocks};
use ledger::{Facts, Settings};

use super::gpu::{self, ClockKind, Code, Command, Gpu};
use super::wire::{Change, Rejection, watts};

type Outcome = Result<(), Rejection>;

fn reject(fault: Fault, why: String) -> Outcome {
    Err(Rejection { fault, why })
}

/// Turns the driver's error about `what` into a rejection.
fn about(what: &str) -> impl Fn(Code) -> Rejection {
    move |code| {
        let fault = match code {
            _ if code.is_unsupported() => Fault::Unsupported,
            _ if code.loses_board() || code.loses_driver() => Fault::Lost,
            Code::INVALID_ARGUMENT | Code::FREQUENCY_NOT_SUPPORTED => Fault::Invalid,
            Code::NO_PERMISSION => Fault::NotAllowed,
            Code::TIMEOUT => Fault::TimedOut,
            _ => Fault::Failed,
        };
        Rejection { fault, why: format!("{what} cannot be set: {code}") }
    }
}

/// One board being set. `settings` follows what the driver has taken.
pub struct Setter<'a, 'gpu> {
    pub gpu: &'a mut (dyn Gpu + 'gpu),
    pub facts: &'a Facts,
    pub settings: &'a mut Settings,
}

impl Setter<'_, '_> {
    pub fn apply(&mut self, change: Change) -> Outcome {
        match change {
            Change::AppClocks(clocks) => self.app_clocks(clocks),
            Change::LockedClocks(range) => self.locked_clocks(range),
            Change::PowerLimit(milliwatts) => self.power_limit(milliwatts),
            Change::Persistence(on) => {
                self.verified("persistence mode", |g| g.persistence(), Command::Persistence, on)?;
                self.settings.persistence = Some(on);
                Ok(())
            }
            Change::Autoboost(on) => {
                self.verified("auto-boost", |g| g.autoboost(), Command::Autoboost, on)?;
                self.settings.autoboost = Some(on);
                Ok(())
            }
        }
    }

    /// Applies all settings again, for a driver that has forgotten them. Persistence goes first,
    /// since it is what keeps the rest, and auto-boost before the clocks that it would override.
    pub fn restore(&mut self) -> Vec<Rejection> {
        let wanted = std::mem::take(self.settings);
        let own_lock = wanted.locked_clocks.filter(|_| !wanted.app_clocks_by_locks);
        let changes = [
            wanted.persistence.map(Change::Persistence),
            wanted.milliwatts.map(|limit| Change::PowerLimit(Some(limit))),
            wanted.autoboost.map(Change::Autoboost),
            wanted.app_clocks.map(|clocks| Change::AppClocks(Some(clocks))),
            own_lock.map(|range| Change::LockedClocks(Some(range))),
        ];
        let rejections: Vec<_> =
            changes.into_iter().flatten().filter_map(|c| self.apply(c).err()).collect();
        // A board that went away again has refused nothing: its settings wait for its return.
        if rejections.iter().any(|rejection| rejection.fault == Fault::Lost) {
            *self.settings = wanted;
        }
        rejections
    }

    /// Sets a value that has a getter, and puts the old one back unless the new one reads back.
    fn verified<T: Copy + PartialEq>(
        &mut self,
        what: &str,
        get: impl Fn(&dyn Gpu) -> gpu::Result<T>,
        set: impl Fn(T) -> Command,
        value: T,
    ) -> Outcome {
        self.verified_by(what, get, &set, set(value), value)
    }

    fn verified_by<T: Copy + PartialEq>(
        &mut self,
        what: &str,
        get: impl Fn(&dyn Gpu) -> gpu::Result<T>,
        undo: impl Fn(T) -> Command,
        command: Command,
        expected: T,
    ) -> Outcome {
        let before = get(self.gpu).map_err(about(what))?;
        self.gpu.run(command).map_err(about(what))?;
        match get(self.gpu) {
            Ok(after) if after == expected => Ok(()),
            after => {
                if after != Ok(before) {
                    let _ = self.gpu.run(undo(before));
                }
                after.map_err(about(what))?;
                reject(
                    Fault::Unsupported,
                    format!("the driver accepted {what} and did not apply it"),
                )
            }
        }
    }

    fn power_limit(&mut self, milliwatts: Option<u32>) -> Outcome {
        const WHAT: &str = "the power limit";
        let (min, max) = self.gpu.power_range().map_err(about(WHAT))?;
        let limit = milliwatts.map_or_else(|| self.gpu.default_power_limit(), Ok);
        let limit = limit.map_err(about(WHAT))?;
        if !(min..=max).contains(&limit) {
            let [limit, min, max] = [limit, min, max].map(watts);
            return reject(Fault::Invalid, format!("{limit} W is outside its {min} to {max} W"));
        }
        self.verified(WHAT, |gpu| gpu.power_limit(), Command::PowerLimit, limit)?;
        self.settings.milliwatts = milliwatts;
        Ok(())
    }

    fn app_clocks(&mut self, clocks: Option<Clocks>) -> Outcome {
        const WHAT: &str = "the application clocks";
        if let Some(clocks) = clocks {
            check_pair(&self.facts.supported_clocks, clocks)?;
        }
        let get = |gpu: &dyn Gpu| gpu.clocks(ClockKind::App);
        let native = match clocks.map_or_else(|| self.gpu.clocks(ClockKind::DefaultApp), Ok) {
            Ok(expected) => {
                let undo = |before| Command::AppClocks(Some(before));
                self.verified_by(WHAT, get, undo, Command::AppClocks(clocks), expected)
            }
            Err(code) => Err(about(WHAT)(code)),
        };
        match native {
            Ok(()) => {
                if self.settings.app_clocks_by_locks {
                    self.lock(None, None)?;
                }
                self.settings.app_clocks = clocks;
                self.settings.app_clocks_by_locks = false;
                Ok(())
            }
            Err(Rejection { fault: Fault::Unsupported, why }) => {
                self.app_clocks_by_locks(clocks).map_err(|locks| Rejection {
                    fault: locks.fault,
                    why: format!("{why}; and in their place {}", locks.why),
                })
            }
            Err(rejection) => Err(rejection),
        }
    }

    fn app_clocks_by_locks(&mut self, clocks: Option<Clocks>) -> Outcome {
        // A lock that was asked for through `locked_clocks` is not for `app_clocks` to lift.
        if clocks.is_some()
            || self.settings.app_clocks_by_locks
            || self.settings.locked_clocks.is_none()
        {
            let exactly =
                |clocks: Clocks| ClockRange { min: clocks.graphics, max: clocks.graphics };
            self.lock(clocks.map(|clocks| clocks.memory), clocks.map(exactly))?;
        }
        self.settings.app_clocks = clocks;
        self.settings.app_clocks_by_locks = clocks.is_some();
        Ok(())
    }

    fn locked_clocks(&mut self, range: Option<ClockRange>) -> Outcome {
        let steps = || self.facts.supported_clocks.iter().map(|clocks| clocks.graphics);
        let highest = steps().chain(self.facts.max_clocks.map(|clocks| clocks.graphics)).max();
        let (lowest, highest) =
            (steps().min().unwrap_or(1), highest.unwrap_or(u32::from(u16::MAX)));
        if let Some(range) = range.filter(|range| range.min < lowest || range.max > highest) {
            let why = format!("{range} is outside its graphics clocks, {lowest} to {highest} MHz");
            return reject(Fault::Invalid, why);
        }
        self.lock(None, range)?;
        // The board has one graphics lock, so this ends any that stood in for application clocks.
        if std::mem::take(&mut self.settings.app_clocks_by_locks) {
            self.settings.app_clocks = None;
        }
        Ok(())
    }

    /// Sets both the memory lock and the graphics lock, or neither. They have no getters, so
    /// `settings` is all that is known of them.
    fn lock(&mut self, memory: Option<u32>, graphics: Option<ClockRange>) -> Outcome {
        let before = self.settings.locked_memory;
        let mut after = before;
        if memory.is_some() || before.is_some() {
            let runs_at = |gpu: &dyn Gpu| gpu.clocks(ClockKind::Current).ok().map(|c| c.memory);
            match self.gpu.run(Command::MemoryLock(memory)) {
                Ok(()) => after = memory,
                // Before Ampere, and reportedly on Hopper, memory cannot be locked. It need not be
                // if it already runs at that clock.
                Err(code)
                    if code.is_unsupported() && memory.is_some() && runs_at(self.gpu) == memory => {
                }
                Err(code) => return Err(about("a locked memory clock")(code)),
            }
        }
        if let Err(code) = self.gpu.run(Command::GraphicsLock(graphics)) {
            if after != before && self.gpu.run(Command::MemoryLock(before)).is_err() {
                self.settings.locked_memory = after;
            }
            return Err(about("a locked graphics clock")(code));
        }
        self.settings.locked_memory = after;
        self.settings.locked_clocks = graphics;
        Ok(())
    }
}

/// Refuses a pair that the board's table lacks, and names the nearest that it has.
fn check_pair(supported: &[Clocks], wanted: Clocks) -> Outcome {
    if supported.is_empty() || supported.contains(&wanted) {
        return Ok(());
    }
    let swapped = Clocks { memory: wanted.graphics, graphics: wanted.memory };
    let advice = if supported.contains(&swapped) {
        format!("memory comes first, as in {swapped}")
    } else {
        let mut nearest = supported.to_vec();
        nearest.sort_by_key(|c| {
            (c.memory.abs_diff(wanted.memory), c.graphics.abs_diff(wanted.graphics))
        });
        let nearest: Vec<_> = nearest.iter().take(2).map(Clocks::to_string).collect();
        format!("the nearest are {}", nearest.join(" and "))
    };
    let why = format!("{wanted} is not among its supported_clocks (memory,graphics); {advice}");
    reject(Fault::Invalid, why)
}
