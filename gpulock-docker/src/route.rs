//! Which of Docker's requests concern the boards.

use percent_encoding::percent_decode_str;

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    /// The name is empty if Docker is to make one up.
    Create {
        name: String,
    },
    Start {
        container: String,
    },
    Restart {
        container: String,
    },
    Stop {
        container: String,
    },
}

impl Route {
    /// Reads the path and the query of a POST. The path may begin with the API's version.
    pub fn of(path: &str, query: &str) -> Option<Route> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let path = decode(path);
        let versioned = path
            .strip_prefix("/v")
            .map(|it| it.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.'));
        let rest = versioned.unwrap_or(&path).strip_prefix("/containers/")?;
        match rest.rsplit_once('/') {
            Some((container, "start")) => Some(Route::Start { container: container.into() }),
            Some((container, "restart")) => Some(Route::Restart { container: container.into() }),
            Some((container, "stop")) => Some(Route::Stop { container: container.into() }),
            _ if rest == "create" => {
                let name = query.split('&').find_map(|pair| pair.strip_prefix("name="));
                Some(Route::Create {
                    name: decode(name.unwrap_or("")).trim_start_matches('/').into(),
                })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_making_starting_and_stopping_a_container_is_routed() {
        let named = Route::Create { name: "web".into() };
        assert_eq!(Route::of("/v1.41/containers/create", "platform=&name=%2Fweb"), Some(named));
        assert_eq!(
            Route::of("/containers/create/start", ""),
            Some(Route::Start { container: "create".into() })
        );
        assert_eq!(
            Route::of("/v1.45/containers/a%2Db/restart", "t=1"),
            Some(Route::Restart { container: "a-b".into() })
        );
        assert_eq!(
            Route::of("/containers/a/stop", ""),
            Some(Route::Stop { container: "a".into() })
        );
        for other in [
            "/v1.41/exec/abc/start",
            "/volumes/create",
            "/containers/abc/attach",
            "/containers/prune",
        ] {
            assert_eq!(Route::of(other, ""), None, "{other}");
        }
    }
}
