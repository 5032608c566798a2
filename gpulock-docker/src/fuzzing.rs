//! What `make fuzz` feeds the proxy. The tests give it every file under `fuzz/seeds/docker`.

use common::container::{Admitted, Gpus};
use serde_json::json;

use crate::route::Route;
use crate::spec::Spec;

/// The first line is a request's path, and the rest its body. This panics if a container that has been
/// given one board would be given another.
pub fn request(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let target = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    if let Some(Route::Start { container }) = Route::of(path, query) {
        let inspect = format!("/containers/{}/json", crate::docker::escape(&container));
        assert!(
            inspect.parse::<hyper::Uri>().map_or(inspect.len() > 60_000, |it| it.query().is_none())
        );
    }

    let Ok(mut spec) = Spec::parse(parts.next().unwrap_or_default()) else { return };
    spec.drop_requests_for_none();
    if spec.wish(true).is_none_or(|it| it == Gpus::Named(Vec::new())) {
        return;
    }
    let boards = json!({ "indexes": [2], "devices": "2", "uuids": ["GPU-c"], "share": 1024 });
    let boards = serde_json::from_value(boards).expect("these are a grant's keys");
    let admitted = Admitted { maker: 1000, boards, in_job: true, minors: vec![5], warning: None };
    spec.confine(&admitted, "alices.slice".into());
    let confined = Spec::parse(&spec.to_bytes()).expect("what is written can be read");
    let is_granted = |name: &String| ["GPU-c", "2", "/dev/nvidia5"].contains(&name.as_str());
    let wish = confined.wish(true);
    assert!(matches!(&wish, Some(Gpus::Named(names)) if names.iter().all(is_granted)), "{wish:?}");
    assert!(!confined.has_open_request());
    assert_eq!(confined.cgroup_parent(), Some("alices.slice"));
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_seed_or_finding_shows_a_fault() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../fuzz/seeds/docker"));
        let fed = files
            .unwrap()
            .map(|file| super::request(&std::fs::read(file.unwrap().path()).unwrap()));
        assert!(fed.count() > 0);
    }
}
