//! The variables by which NVIDIA's runtime and CUDA choose boards.

use common::container::Gpus;
use common::protocol::Granted;
use common::{BY_BUS, DEVICES, MARK, ORDER, steering};

use super::{Spec, VISIBLE, listed};

impl Spec {
    /// Takes note of the image's variables, which the container has unless it sets them itself.
    pub fn inherit(&mut self, image_env: Vec<String>, image_boards: &str) {
        self.image_env = image_env;
        // An image that was committed from a container names that container's boards.
        if !image_boards.is_empty() {
            self.image_env.push(format!("{VISIBLE}=all"));
            if self.variable(DEVICES) == Some(image_boards) {
                self.set_variable(DEVICES, None);
            }
        }
    }

    /// The last setting counts, and a name without a value unsets its variable.
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        let mut settings = self.image_env.iter().chain(self.env.iter().flatten());
        let last = settings.rfind(|setting| setting.split('=').next() == Some(name))?;
        last.split_once('=').map(|(_, value)| value)
    }

    pub(super) fn set_variable(&mut self, name: &str, value: Option<&str>) {
        let env = self.env.get_or_insert_default();
        env.retain(|setting| setting.split('=').next() != Some(name));
        env.push(value.map_or(name.into(), |value| format!("{name}={value}")));
    }

    pub(super) fn wish_by_variable(&self) -> Option<Gpus> {
        let has = |name| self.variable(name).is_some_and(|value| !value.is_empty());
        match self.variable(VISIBLE) {
            Some(names) => listed([names].into_iter()),
            // NVIDIA's runtime takes such an image for one from before the variable, and gives it all.
            None => (has("CUDA_VERSION") && !has("NVIDIA_REQUIRE_CUDA")).then_some(Gpus::All),
        }
    }

    /// Has `CUDA_VISIBLE_DEVICES` name none but these boards, as CUDA counts them inside. Returns what its maker
    /// should be told.
    pub(super) fn renumber(&mut self, boards: &Granted) -> Option<String> {
        let is_privileged = self.host_config.as_ref().is_some_and(|it| it.privileged == Some(true));
        let inside: Vec<String> = if is_privileged {
            boards.devices.split(',').map(String::from).collect()
        } else if self.opens_any_device() || boards.indexes.iter().any(|it| it.is_instance()) {
            // It may have other boards' nodes, or only its own.
            boards.uuids.clone()
        } else {
            (0..boards.uuids.len()).map(|number| number.to_string()).collect()
        };
        let typed = self.variable(DEVICES).map(String::from);
        // gpulock's own value has come with an image, or with the whole of a login's environment.
        let chosen = typed.as_deref().filter(|it| Some(*it) != self.variable(MARK));
        let value = match chosen.map(|it| steering::names(it.as_bytes())) {
            None if typed.is_none() && !self.opens_any_device() => return None,
            None => inside.join(","),
            Some(names) => {
                let is_own = |name: &String| {
                    inside.contains(name) || boards.uuids.iter().any(|it| it.starts_with(name))
                };
                if names.iter().all(is_own) {
                    return None;
                }
                let is_named = |at: &usize| names.contains(&boards.indexes[*at].to_string());
                let mut places = Vec::from_iter(0..inside.len().min(boards.indexes.len()));
                places.sort_by_key(|at| !is_named(at));
                Vec::from_iter(places.iter().take(names.len()).map(|at| &*inside[*at])).join(",")
            }
        };
        let said = chosen.map(|_| {
            format!(
                "gpulock: {DEVICES} is {value} in this container, as CUDA counts its GPUs there."
            )
        });
        [DEVICES, MARK].into_iter().for_each(|name| self.set_variable(name, Some(&value)));
        if is_privileged {
            self.set_variable(ORDER, Some(BY_BUS));
        }
        said
    }
}
