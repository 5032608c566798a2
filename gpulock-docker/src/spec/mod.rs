//! The description from which Docker makes a container: which boards it asks for, and giving it others.

#[cfg(test)]
mod tests;
mod variables;

use common::container::{Admitted, Gpus};
use common::{Index, share};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A description can have this many bytes.
pub const MAX_SPEC: usize = 8 << 20;
/// This label has the UUIDs of a container's boards, between commas.
pub const BOARDS_LABEL: &str = "gpulock.boards";
/// This one has the MiB that it has of each, and is empty if it has them whole.
pub const SHARE_LABEL: &str = "gpulock.share";

const VISIBLE: &str = "NVIDIA_VISIBLE_DEVICES";
/// A board's CDI name begins with one of these.
const CDI_KINDS: [&str; 2] = ["nvidia.com/gpu=", "runtime.nvidia.com/gpu="];
/// Docker's drivers for NVIDIA's boards. With none named, it goes by the capabilities.
const DRIVERS: [&str; 4] = ["", "nvidia", "nvidia.cdi", "nvidia.runtime-hook"];
const NO_COUNT: &str = "gpulock: this container has no GPU, since it asks for 0. \
    For yours, give '--gpus all', or 'count: all' in Compose.";
const NO_RESTART: &str = "gpulock: this container is part of a job, and so is not restarted.";

/// Docker reads these keys in any letter case.
const KEYS: [&str; 16] = [
    "Image",
    "Env",
    "Labels",
    "HostConfig",
    "Runtime",
    "CgroupParent",
    "Privileged",
    "DeviceCgroupRules",
    "Devices",
    "DeviceRequests",
    "RestartPolicy",
    "Driver",
    "Count",
    "DeviceIDs",
    "Capabilities",
    "PathOnHost",
];

/// Whatever is not named in these types is passed on as it came. Clients send `null` for anything.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Spec {
    image: Option<String>,
    env: Option<Vec<String>>,
    labels: Option<Map<String, Value>>,
    host_config: Option<HostConfig>,
    #[serde(skip)]
    image_env: Vec<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    runtime: Option<String>,
    cgroup_parent: Option<String>,
    privileged: Option<bool>,
    device_cgroup_rules: Option<Vec<String>>,
    devices: Option<Vec<Value>>,
    device_requests: Option<Vec<DeviceRequest>>,
    restart_policy: Option<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DeviceRequest {
    driver: Option<String>,
    count: Option<i64>,
    #[serde(rename = "DeviceIDs")]
    ids: Option<Vec<String>>,
    capabilities: Option<Vec<Vec<String>>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

fn respell(value: &mut Value) {
    let Some(object) = value.as_object_mut() else {
        return value.as_array_mut().into_iter().flatten().for_each(respell);
    };
    for (key, mut value) in std::mem::take(object) {
        let key =
            KEYS.into_iter().find(|it| it.eq_ignore_ascii_case(&key)).map_or(key, String::from);
        if ["HostConfig", "Devices", "DeviceRequests"].contains(&key.as_str()) {
            respell(&mut value);
        }
        object.insert(key, value);
    }
}

/// Splits a name such as `nvidia.com/gpu=0` into its kind and the board's own name.
fn split_cdi(name: &str) -> Option<(&'static str, &str)> {
    CDI_KINDS.into_iter().find_map(|kind| Some((kind, name.strip_prefix(kind)?)))
}

/// Reads names as NVIDIA's hook does, to which `void` and `none` mean no board.
fn listed<'a>(names: impl Iterator<Item = &'a str>) -> Option<Gpus> {
    let names = names.flat_map(|it| it.split(',')).map(str::trim).filter(|it| !it.is_empty());
    let names = Vec::from_iter(names.map(|name| split_cdi(name).map_or(name, |(_, own)| own)));
    match names.iter().find(|it| ["all", "none", "void"].contains(it)) {
        Some(&"all") => Some(Gpus::All),
        None if !names.is_empty() => {
            Some(Gpus::Named(names.into_iter().map(String::from).collect()))
        }
        _ => None,
    }
}

/// Writes the CDI names of these boards. Only indexes are in every release's specification.
fn cdi_names(kind: &str, admitted: &Admitted) -> Vec<String> {
    let name = |(index, uuid): (&Index, &String)| match index.is_instance() {
        true => format!("{kind}{uuid}"),
        false => format!("{kind}{index}"),
    };
    admitted.boards.indexes.iter().zip(&admitted.boards.uuids).map(name).collect()
}

impl DeviceRequest {
    fn ids(&self) -> impl Iterator<Item = &str> {
        self.ids.iter().flatten().map(String::as_str)
    }

    fn is_cdi(&self) -> bool {
        self.driver.as_deref() == Some("cdi")
    }

    /// Only a GPU's driver has capabilities.
    fn is_for_hook(&self) -> bool {
        let driver = self.driver.as_deref().unwrap_or("");
        DRIVERS.contains(&driver)
            && !(driver.is_empty() && self.capabilities.iter().flatten().all(Vec::is_empty))
    }

    fn is_for_none(&self) -> bool {
        self.is_for_hook() && self.count.unwrap_or(0) == 0 && self.ids().next().is_none()
    }

    fn wish(&self) -> Option<Gpus> {
        match self.count.filter(|_| self.ids().next().is_none()) {
            _ if self.is_cdi() => listed(self.ids().filter(|name| split_cdi(name).is_some())),
            _ if !self.is_for_hook() => None,
            None | Some(0) => listed(self.ids()),
            Some(count @ 1..) => Some(Gpus::Count(count.try_into().unwrap_or(u32::MAX))),
            Some(_) => Some(Gpus::All),
        }
    }

    fn confine(&mut self, admitted: &Admitted) {
        let kind = self.ids().find_map(split_cdi).map(|(kind, _)| kind).filter(|_| self.is_cdi());
        let ids = match kind {
            Some(kind) => {
                let others = self.ids().filter(|name| split_cdi(name).is_none()).map(String::from);
                others.chain(cdi_names(kind, admitted)).collect()
            }
            None => admitted.boards.uuids.clone(),
        };
        (self.count, self.ids) = (Some(0), Some(ids));
    }
}

/// Returns the path of one of `--device`'s entries, if that is a board's.
fn board_file(device: &Value) -> Option<&str> {
    let is_board =
        |path: &&str| path.strip_prefix("/dev/nvidia").is_some_and(|it| it.parse::<u32>().is_ok());
    device["PathOnHost"].as_str().filter(is_board)
}

impl Spec {
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Spec> {
        let mut value = serde_json::from_slice(bytes)?;
        respell(&mut value);
        serde_json::from_value(value)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("all its keys are strings")
    }

    pub fn image(&self) -> &str {
        self.image.as_deref().unwrap_or("")
    }

    pub fn runtime(&self) -> Option<&str> {
        self.host_config.as_ref()?.runtime.as_deref().filter(|it| !it.is_empty())
    }

    pub fn cgroup_parent(&self) -> Option<&str> {
        self.host_config.as_ref()?.cgroup_parent.as_deref().filter(|it| !it.is_empty())
    }

    /// Takes out each request for 0 boards, which before Docker 27.3 gave those that the image names. Returns what
    /// its maker should be told if that leaves it no request.
    pub fn drop_requests_for_none(&mut self) -> Option<&'static str> {
        let requests = self.host_config.as_mut()?.device_requests.as_mut()?;
        let had = requests.extract_if(.., |it| it.is_for_none()).count() > 0;
        had.then(|| self.set_variable(VISIBLE, Some("void")))?;
        self.wish(false).is_none_or(|it| it == Gpus::Named(Vec::new())).then_some(NO_COUNT)
    }

    fn opens_any_device(&self) -> bool {
        let has_rule =
            |host: &HostConfig| host.device_cgroup_rules.iter().flatten().next().is_some();
        self.host_config
            .as_ref()
            .is_some_and(|host| host.privileged == Some(true) || has_rule(host))
    }

    /// Returns the boards that it asks for. `by_variable` says that its runtime is NVIDIA's. Boards that are
    /// named go before `all` and counts. One that can open any device without asking names no board.
    pub fn wish(&self, by_variable: bool) -> Option<Gpus> {
        let none = HostConfig::default();
        let host = self.host_config.as_ref().unwrap_or(&none);
        let files = host.devices.iter().flatten().filter_map(board_file);
        let requests = host.device_requests.iter().flatten().filter_map(DeviceRequest::wish);
        let merge = |one, other| match (one, other) {
            (Gpus::Named(one), Gpus::Named(other)) => Gpus::Named([one, other].concat()),
            (Gpus::Named(names), _) | (_, Gpus::Named(names)) => Gpus::Named(names),
            (Gpus::Count(one), Gpus::Count(other)) => Gpus::Count(one.max(other)),
            _ => Gpus::All,
        };
        let asked =
            requests.reduce(merge).or_else(|| self.wish_by_variable().filter(|_| by_variable));
        asked
            .into_iter()
            .chain(listed(files))
            .reduce(merge)
            .or(self.opens_any_device().then(|| Gpus::Named(Vec::new())))
    }

    /// Returns whether one of its requests leaves the choice of boards to Docker.
    #[cfg(any(test, fuzzing))]
    pub fn has_open_request(&self) -> bool {
        let mut requests =
            self.host_config.iter().flat_map(|it| it.device_requests.iter().flatten());
        requests.any(|it| matches!(it.wish(), Some(Gpus::All | Gpus::Count(_))))
    }

    /// Gives it these boards and no others, whichever way it asks. Returns what its maker should be told.
    pub fn confine(&mut self, admitted: &Admitted, cgroup_parent: String) -> Vec<String> {
        let uuids = admitted.boards.uuids.join(",");
        let share = admitted.boards.share.map(|share| share.to_string()).unwrap_or_default();
        let labels = [(BOARDS_LABEL, uuids.clone()), (SHARE_LABEL, share)];
        self.labels
            .get_or_insert_default()
            .extend(labels.map(|(key, value)| (key.into(), value.into())));
        self.host_config.get_or_insert_default().cgroup_parent = Some(cgroup_parent);
        if uuids.is_empty() {
            return Vec::new();
        }
        let kind =
            self.variable(VISIBLE).and_then(|names| split_cdi(names.trim())).map(|(kind, _)| kind);
        let mut warnings = Vec::from_iter(admitted.warning.clone());
        warnings.extend(self.renumber(&admitted.boards));
        self.set_variable(
            VISIBLE,
            Some(&kind.map_or(uuids, |kind| cdi_names(kind, admitted).join(","))),
        );
        for (name, value) in
            share::changes(admitted.boards.share, |name| self.variable(name).map(String::from))
        {
            self.set_variable(name, value.as_deref());
        }
        let host = self.host_config.get_or_insert_default();
        let requests = host.device_requests.iter_mut().flatten();
        requests.filter(|it| it.wish().is_some()).for_each(|it| it.confine(admitted));
        if let Some(devices) = &mut host.devices
            && devices.extract_if(.., |it| board_file(it).is_some()).count() > 0
        {
            devices.extend(admitted.minors.iter().map(|minor| {
                let path = format!("/dev/nvidia{minor}");
                json!({ "PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm" })
            }));
        }
        // Docker would bring back what the job's end or its preemption has stopped.
        if let Some(policy) = host.restart_policy.as_mut().filter(|_| admitted.in_job) {
            let restarts = !["", "no"].contains(&policy["Name"].as_str().unwrap_or(""));
            *policy = json!({ "Name": "no" });
            warnings.extend(restarts.then(|| NO_RESTART.into()));
        }
        warnings
    }
}
