//! The output of `nvidia-smi -q -x`, as a scenario.
//!
//! Elements come and go between drivers, and pasted reports are often cut down. Whatever a recording
//! does not give, the call that would have read it fails, as on a board that lacks the feature.

use std::collections::HashSet;
use std::str::FromStr;

use roxmltree::{Document, Node, ParsingOptions};

use crate::call::{Call, Result, code};
use crate::error::FileError;
use crate::model::{Architecture, Model, Pair, PowerLimits};
use crate::scenario::{
    Instance, Process, ProcessKind, Profile, Recorded, Scenario, SimulatedBoard,
};
use crate::settings::Settings;

const NOT_AVAILABLE: &str = "N/A";
/// The first section has replaced the second since driver 535.
const POWER_SECTIONS: [&str; 2] = ["gpu_power_readings", "power_readings"];

/// Parses a recording, which may stand inside another element, as it does in `gpulock doctor`'s report.
pub fn parse(text: &str) -> std::result::Result<Scenario, FileError> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text, options)?;
    let log = document.descendants().find(|node| node.has_tag_name("nvidia_smi_log"));
    let log = Element(log.ok_or(FileError::NoLog)?);
    let mut scenario = Scenario::default();
    scenario.driver.version = Some(log.text("driver_version").unwrap_or(NOT_AVAILABLE).into());
    scenario.boards = log.all("gpu").map(board).collect();
    // A report may have its UUIDs struck out, all alike. Such boards get made-up ones.
    let mut seen = HashSet::new();
    for board in &mut scenario.boards {
        board.uuid.take_if(|uuid| !uuid.starts_with("GPU-") || !seen.insert(uuid.clone()));
    }
    match scenario.boards.is_empty() {
        true => Err(FileError::NoBoard),
        false => Ok(scenario),
    }
}

/// An XML element. The paths that its methods take are the names of nested elements, between slashes.
#[derive(Clone, Copy)]
struct Element<'a>(Node<'a, 'a>);

impl<'a> Element<'a> {
    fn find(self, path: &str) -> Option<Self> {
        let child = |node: Node<'a, 'a>, name| node.children().find(|it| it.has_tag_name(name));
        path.split('/').try_fold(self.0, child).map(Element)
    }

    /// Returns the element at the path, and its later siblings of the same name.
    fn all(self, path: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.find(path).into_iter().flat_map(|Element(first)| {
            first.next_siblings().filter(move |it| it.tag_name() == first.tag_name()).map(Element)
        })
    }

    /// Returns the element's text, or the error that it names: nvidia-smi prints NVML's error in
    /// place of a value that it could not get.
    fn value(self) -> Result<&'a str> {
        match self.0.text().unwrap_or_default().trim().trim_matches(['[', ']']) {
            "" | NOT_AVAILABLE | "Not Supported" => Err(code::NOT_SUPPORTED),
            "Insufficient Permissions" => Err(code::NO_PERMISSION),
            "GPU is lost" => Err(code::GPU_IS_LOST),
            "GPU requires reset" => Err(code::RESET_REQUIRED),
            "Unknown Error" => Err(code::UNKNOWN),
            text if text.ends_with("deprecated") => Err(code::DEPRECATED),
            text => Ok(text),
        }
    }

    fn text(self, path: &str) -> Result<&'a str> {
        self.find(path).ok_or(code::NOT_SUPPORTED)?.value()
    }

    /// Returns the value as a number, without its unit. A value that is no number must not pass for
    /// a feature that is lacking.
    fn as_number<T: FromStr>(self) -> Result<T> {
        let digits = self.value()?.split(|c: char| c.is_whitespace() || c == '%').next();
        digits.and_then(|digits| digits.parse().ok()).ok_or(code::UNKNOWN)
    }

    fn number<T: FromStr>(self, path: &str) -> Result<T> {
        self.find(path).ok_or(code::NOT_SUPPORTED)?.as_number()
    }

    fn switch(self, path: &str) -> Result<bool> {
        common::text::switch(self.text(path)?).ok_or(code::UNKNOWN)
    }

    fn clocks(self, section: &str) -> Result<Pair> {
        let clock = |name| self.number(&format!("{section}/{name}"));
        Ok(Pair { memory: clock("mem_clock")?, graphics: clock("graphics_clock")? })
    }

    /// Returns the first of these power readings that is there, in mW.
    fn milliwatts(self, names: &[&str]) -> Result<u32> {
        let paths = POWER_SECTIONS.iter().flat_map(|it| names.iter().map(move |n| [*it, n]));
        let watts = paths.filter_map(|path| self.number::<f64>(&path.join("/")).ok()).next();
        watts.map(|watts| (watts * 1000.0).round() as u32).ok_or(code::NOT_SUPPORTED)
    }
}

fn board(gpu: Element<'_>) -> SimulatedBoard {
    let model = model(gpu);
    let address = gpu.text("pci/pci_bus_id").ok().or(gpu.0.attribute("id"));
    let minor = gpu.number("minor_number");
    let (load, memory_load) =
        (gpu.number("utilization/gpu_util"), gpu.number("utilization/memory_util"));
    let (temperature, fan) = (gpu.number("temperature/gpu_temp"), gpu.number("fan_speed"));
    let memory_used = gpu.number("fb_memory_usage/used");
    let power = gpu.milliwatts(&["average_power_draw", "instant_power_draw", "power_draw"]);
    let limit = gpu.milliwatts(&["requested_power_limit", "current_power_limit", "power_limit"]);
    let (clocks, app_clocks) = (gpu.clocks("clocks"), gpu.clocks("applications_clocks"));
    let persistent = gpu.switch("persistence_mode");
    let list = gpu.text("processes").err().filter(|_| lacks_process_list(gpu));
    let errors = [
        (Call::GetName, gpu.text("product_name").err()),
        (Call::GetMinorNumber, minor.err()),
        (Call::GetUtilizationRates, load.and(memory_load).err()),
        (Call::GetTemperature, temperature.err()),
        (Call::GetFanSpeed, fan.err()),
        (Call::GetMemoryInfo, memory_used.err()),
        (Call::GetPowerUsage, power.err()),
        (Call::GetPowerManagementLimit, limit.err()),
        (Call::GetClockInfo, clocks.err()),
        (Call::GetApplicationsClock, app_clocks.err()),
        (Call::GetPersistenceMode, persistent.err()),
        (Call::GetComputeRunningProcesses, list),
        (Call::GetProcessUtilization, Some(code::NOT_SUPPORTED)),
    ];
    let instances: Vec<_> =
        gpu.all("mig_devices/mig_device").map(|it| instance(gpu, it, model.architecture)).collect();
    SimulatedBoard {
        uuid: gpu.text("uuid").ok().map(String::from),
        minor: minor.ok(),
        utilization: load.ok(),
        memory_utilization: memory_load.ok(),
        temperature: temperature.ok(),
        mig: gpu.switch("mig_mode/current_mig") == Ok(true),
        // nvidia-smi does not show the node. Only boards that are joined to the CPU by C2C have one.
        memory_node: (gpu.switch("c2c_mode") == Ok(true)).then_some(1),
        recovery: recovery(gpu),
        errors: errors.into_iter().filter_map(|(call, error)| Some((call, error?))).collect(),
        processes: processes(gpu, |ids| !instances.iter().any(|it| ids == ids_of(it))),
        instances,
        recorded: Recorded {
            pci_bus_id: address.map(String::from),
            memory_used: memory_used.ok(),
            fan: fan.ok(),
            power: power.ok(),
            clocks: clocks.ok(),
            settings: Settings {
                app_clocks: app_clocks.ok(),
                milliwatts: limit.ok(),
                persistent: persistent == Ok(true),
                autoboost_off: gpu.switch("clock_policy/auto_boost_default") == Ok(false),
                ..Settings::default()
            },
        },
        model,
        ..SimulatedBoard::default()
    }
}

/// Returns whether the recording has no list of processes. An empty `<processes>`, or one that says
/// `None`, is a list with nothing in it.
fn lacks_process_list(gpu: Element<'_>) -> bool {
    gpu.find("processes").is_none_or(|it| !it.0.text().unwrap_or_default().trim().is_empty())
}

fn model(gpu: Element<'_>) -> Model {
    let architecture = match gpu.text("product_architecture") {
        Ok("Kepler" | "Maxwell") => Architecture::Maxwell,
        // Older drivers do not name the architecture. Pascal is the last that cannot lock its clocks.
        Ok("Pascal") | Err(_) => Architecture::Pascal,
        Ok("Volta") => Architecture::Volta,
        Ok("Turing") => Architecture::Turing,
        Ok("Ampere") => Architecture::Ampere,
        Ok("Ada Lovelace") => Architecture::Ada,
        Ok("Hopper") => Architecture::Hopper,
        Ok(_) => Architecture::Blackwell,
    };
    let row = |row: Element<'_>| {
        let steps = row.all("supported_graphics_clock").filter_map(|it| it.as_number().ok());
        Some((row.number("value").ok()?, steps.collect()))
    };
    let power_limits = || {
        let limit = |name| gpu.milliwatts(&[name]).ok();
        let (min, max) = (limit("min_power_limit")?, limit("max_power_limit")?);
        Some(PowerLimits { min, default: limit("default_power_limit")?, max })
    };
    let memory = |name| gpu.number(&format!("fb_memory_usage/{name}")).ok();
    Model {
        memory: memory("total").map(|total| (total, memory("reserved").unwrap_or(0))),
        default_app_clocks: gpu.clocks("default_applications_clocks"),
        max_clocks: gpu.clocks("max_clocks"),
        clock_table: gpu.all("supported_clocks/supported_mem_clock").filter_map(row).collect(),
        power_limits: power_limits(),
        mig: gpu.switch("mig_mode/current_mig").is_ok(),
        autoboost: gpu.switch("clock_policy/auto_boost_default").is_ok(),
        ..Model::new(gpu.text("product_name").unwrap_or(NOT_AVAILABLE), architecture)
    }
}

/// Returns the recovery action as an `nvmlDeviceGpuRecoveryAction_t`. Before driver 570 there are
/// two flags in its place.
fn recovery(gpu: Element<'_>) -> u32 {
    let flag = |name| gpu.switch(&format!("gpu_reset_status/{name}")) == Ok(true);
    match gpu.text("gpu_recovery_action") {
        Ok("None") => 0,
        Ok("Drain P2P") => 3,
        Ok("Drain and Reset") => 4,
        Ok(action) if action.contains("Reboot") => 2,
        Ok(_) => 1,
        Err(_) if flag("drain_and_reset_recommended") => 4,
        Err(_) => flag("reset_required").into(),
    }
}

/// The ids of a GPU instance and a compute instance.
type InstanceIds = (Option<u32>, u32);

fn ids_in(element: Element<'_>) -> InstanceIds {
    (element.number("gpu_instance_id").ok(), element.number("compute_instance_id").unwrap_or(0))
}

fn ids_of(instance: &Instance) -> InstanceIds {
    (instance.gpu_instance, instance.compute_instance)
}

fn instance(gpu: Element<'_>, device: Element<'_>, architecture: Architecture) -> Instance {
    let memory = |name| device.number::<u64>(&format!("fb_memory_usage/{name}")).ok();
    let gigabytes = memory("total").unwrap_or(0).div_ceil(1024) as u16;
    // A recording does not name the profile. Up to Hopper, an instance has a copy engine a slice.
    let engines = device.number::<u32>("device_attributes/shared/copy_engine_count").ok();
    let slices = engines.filter(|_| architecture <= Architecture::Hopper);
    let slices = slices.map(|count| format!("{}g.", count.min(7))).unwrap_or_default();
    let ids = ids_in(device);
    Instance {
        profile: Profile { name: format!("{slices}{gigabytes}gb"), gigabytes },
        index: device.number("index").ok(),
        gpu_instance: ids.0,
        compute_instance: ids.1,
        processes: processes(gpu, |own| own == ids),
        recorded_memory: memory("total").zip(memory("used")),
    }
}

fn processes(gpu: Element<'_>, belongs: impl Fn(InstanceIds) -> bool) -> Vec<Process> {
    let process = |info: Element<'_>| Process {
        pid: info.number("pid").unwrap_or(0),
        kind: match info.text("type") {
            Ok("G") => ProcessKind::Graphics,
            Ok("C+G") => ProcessKind::Both,
            Ok(kind) if kind.starts_with('M') => ProcessKind::Mps,
            _ => ProcessKind::Compute,
        },
        memory: info.number("used_memory").ok(),
        stale: true,
        recorded_name: Some(info.text("process_name").unwrap_or_default().into()),
        ..Process::default()
    };
    gpu.all("processes/process_info").filter(|it| belongs(ids_in(*it))).map(process).collect()
}
