//! End-to-end tests. Each has a private world with a real sshd, libpam and FUSE mount, in which the
//! daemon reads simulated boards through the real NVML path. Those under `system` boot a whole
//! system and install the package. Run them with `make test`.

mod accounts;
mod administrators;
mod bash_hook;
mod boards;
mod callers;
mod check_gpu;
mod commands;
mod crowd;
mod daemon;
mod deny;
mod driver_calls;
mod faults;
mod fleet;
mod greedy;
mod habits;
mod harness;
mod honest;
mod hook;
mod in_use;
mod limits;
mod lingering;
mod locking;
mod login;
mod mig;
mod no_board;
mod notices;
mod old_scripts;
mod old_shells;
mod other_logins;
mod outage;
mod pause;
mod queue;
mod reading;
mod recipes;
mod reclaim;
mod recordings;
mod released;
mod serve;
mod settings;
mod simulator;
mod system;
mod tidiness;
mod top;
