//! Several users on one board. The rules themselves are played in the ledger's tests.

mod asking;
mod excess;
mod limits;
mod shown;

use crate::harness::Host;

/// This board has 80 GiB, of which the driver reserves 870 MiB.
const A100: &str = "model = 'a100'";
const LOGIN_SHARES: &str = "login.share = '8G'";

/// Returns an A100 with these processes, each a pid and its MiB.
fn computing(processes: &[(&str, u64)]) -> String {
    let describe = |(pid, size): &(&str, u64)| format!("{{ pid = {pid}, memory = {size} }}");
    format!("{A100}\nprocess = [{}]", Vec::from_iter(processes.iter().map(describe)).join(", "))
}

impl Host {
    fn is_alive(&self, pid: &str) -> bool {
        self.path(&format!("/proc/{pid}/exe")).read_link().is_ok()
    }
}
