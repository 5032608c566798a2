//! The environment of a program that has a share. Left to themselves, JAX and TensorFlow take most of a
//! board at once, and CuPy's pool keeps all that it has ever had.

/// This variable has the share's MiB.
pub const MEMORY: &str = "GPULOCK_MEMORY";
/// This one names those of the frameworks' variables that gpulock has set, between commas.
pub const SET_FOR_SHARE: &str = "GPULOCK_SET_FOR_SHARE";

/// JAX's fraction is not among these. It has two names, and JAX fails if a user's script sets the other.
fn frameworks(share: u64) -> [(&'static str, String); 3] {
    [
        ("XLA_PYTHON_CLIENT_PREALLOCATE", "false".into()),
        ("TF_FORCE_GPU_ALLOW_GROWTH", "true".into()),
        ("CUPY_GPU_MEMORY_LIMIT", share.saturating_mul(1 << 20).to_string()),
    ]
}

/// Returns the variables to set, or with `None` to remove, in an environment that `get` reads. What was set
/// for an earlier share is replaced, and a user's own value is kept.
pub fn changes(
    share: Option<u64>,
    get: impl Fn(&str) -> Option<String>,
) -> Vec<(&'static str, Option<String>)> {
    let (earlier, named) = (get(MEMORY).and_then(|it| it.parse().ok()), get(SET_FOR_SHARE));
    if share.is_none() && named.is_none() {
        return Vec::new();
    }
    let named = named.unwrap_or_default();
    let was_set = |name: &str, value: &str| {
        named.split(',').any(|it| it == name)
            && earlier.into_iter().flat_map(frameworks).any(|it| (it.0, &*it.1) == (name, value))
    };
    let ours = frameworks(share.unwrap_or(0))
        .into_iter()
        .filter(|(name, _)| get(name).is_none_or(|value| was_set(name, &value)));
    let mut changes = Vec::from_iter(ours.map(|(name, value)| (name, share.map(|_| value))));
    let names = Vec::from_iter(changes.iter().map(|(name, _)| *name)).join(",");
    changes
        .extend([(SET_FOR_SHARE, share.map(|_| names)), (MEMORY, share.map(|it| it.to_string()))]);
    changes
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Environment = BTreeMap<&'static str, String>;

    fn with_share(mut environment: Environment, share: Option<u64>) -> Environment {
        for (name, value) in changes(share, |name| environment.get(name).cloned()) {
            match value {
                Some(value) => environment.insert(name, value),
                None => environment.remove(name),
            };
        }
        environment
    }

    #[test]
    fn a_later_share_replaces_ours_and_a_whole_board_removes_them() {
        let login = with_share(Environment::new(), Some(8192));
        assert_eq!(login["CUPY_GPU_MEMORY_LIMIT"], "8589934592");
        assert_eq!(with_share(login.clone(), Some(100)), with_share(Environment::new(), Some(100)));
        assert_eq!(with_share(login, None), Environment::new());
        assert_eq!(changes(None, |name| (name == MEMORY).then(|| "1".into())), []);
    }

    #[test]
    fn a_users_own_value_is_kept_even_if_it_is_what_we_would_set() {
        let own = Environment::from([("TF_FORCE_GPU_ALLOW_GROWTH", "true".into())]);
        let mut login = with_share(own.clone(), Some(8192));
        assert_eq!(with_share(login.clone(), None), own);
        login.insert("CUPY_GPU_MEMORY_LIMIT", "5%".into());
        let job = with_share(login, Some(100));
        assert_eq!((&*job["CUPY_GPU_MEMORY_LIMIT"], &*job[MEMORY]), ("5%", "100"));
        assert_eq!(with_share(job, None)["CUPY_GPU_MEMORY_LIMIT"], "5%");
    }
}
