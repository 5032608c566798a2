//! The library's one driver, counted in and out by `nvmlInit` and `nvmlShutdown`.

use std::env;
use std::path::Path;
use std::sync::Arc;

use gpusim::{Driver, Result, code};
use parking_lot::Mutex;

/// The driver and its number of users.
static OPEN: Mutex<Option<(Arc<Driver>, usize)>> = Mutex::new(None);

pub fn init() -> Result<()> {
    let mut open = OPEN.lock();
    if let Some((_, users)) = open.as_mut() {
        *users += 1;
        return Ok(());
    }
    let driver = load().map_err(|why| {
        eprintln!("gpusim: {why}");
        code::DRIVER_NOT_LOADED
    })?;
    driver.init()?;
    *open = Some((Arc::new(driver), 1));
    Ok(())
}

fn load() -> std::result::Result<Driver, String> {
    let source = env::var("GPUSIM_SCENARIO").map_err(|e| format!("GPUSIM_SCENARIO: {e}"))?;
    Driver::open(source.parse()?, env::var_os("GPUSIM_STATE").as_deref().map(Path::new))
}

pub fn shutdown() -> Result<()> {
    let mut open = OPEN.lock();
    match open.as_mut().ok_or(code::UNINITIALIZED)? {
        (_, 1) => *open = None,
        (_, users) => *users -= 1,
    }
    Ok(())
}

/// The driver, for a call of `symbol`.
pub fn driver(symbol: &str) -> Result<Arc<Driver>> {
    let driver = Arc::clone(&OPEN.lock().as_ref().ok_or(code::UNINITIALIZED)?.0);
    if driver.has_symbol(symbol) { Ok(driver) } else { Err(code::FUNCTION_NOT_FOUND) }
}
