use common::protocol::Granted;

use super::*;

fn spec(host_config: Value, env: &[&str], image_env: &[&str]) -> Spec {
    let text = json!({ "Image": "cuda", "Cmd": ["true"], "Env": env, "HostConfig": host_config });
    let mut spec = Spec::parse(text.to_string().as_bytes()).unwrap();
    spec.inherit(image_env.iter().map(|it| it.to_string()).collect(), "");
    spec
}

fn gpus(count: i64, ids: &[&str]) -> Value {
    json!({ "DeviceRequests": [{ "Driver": "", "Count": count, "DeviceIDs": ids, "Capabilities": [["gpu"]], "Options": {} }] })
}

fn cdi(ids: &[&str]) -> Value {
    json!({ "DeviceRequests": [{ "Driver": "cdi", "Count": 0, "DeviceIDs": ids, "Capabilities": null }] })
}

fn named(names: &[&str]) -> Option<Gpus> {
    Some(Gpus::Named(names.iter().map(|it| it.to_string()).collect()))
}

fn confined(mut spec: Spec, share: Option<u64>, in_job: bool) -> (Value, Vec<String>) {
    let boards =
        json!({ "indexes": [2, 3], "devices": "2,3", "uuids": ["GPU-c", "GPU-d"], "share": share });
    let boards: Granted = serde_json::from_value(boards).unwrap();
    let admitted = Admitted { maker: 1001, boards, in_job, minors: vec![6, 4], warning: None };
    let warning = spec.confine(&admitted, "bobs.slice".into());
    (serde_json::from_slice(&spec.to_bytes()).unwrap(), warning)
}

#[test]
fn each_way_of_asking_is_read() {
    let mut with_file = gpus(-1, &[]);
    with_file["Devices"] =
        json!([{ "PathOnHost": "/dev/nvidia3" }, { "PathOnHost": "/dev/nvidiactl" }]);
    for (host_config, expected) in [
        (gpus(-1, &[]), Some(Gpus::All)),
        (gpus(0, &[]), None),
        (json!({ "DeviceRequests": [{ "Driver": "nvidia.cdi", "Count": -1 }] }), Some(Gpus::All)),
        (
            json!({ "DeviceRequests": [{ "Driver": "nvidia.runtime-hook", "DeviceIDs": ["1"] }] }),
            named(&["1"]),
        ),
        (
            json!({ "DeviceRequests": [{ "Driver": "amd", "Count": -1, "Capabilities": [["gpu"]] }] }),
            None,
        ),
        (gpus(2, &[]), Some(Gpus::Count(2))),
        (gpus(0, &["1", " GPU-a,0:1"]), named(&["1", "GPU-a", "0:1"])),
        (gpus(0, &["all"]), Some(Gpus::All)),
        (gpus(0, &["none"]), None),
        (cdi(&["nvidia.com/gpu=all"]), Some(Gpus::All)),
        (cdi(&["nvidia.com/gpu=1", "vendor.com/nic=0"]), named(&["1"])),
        (cdi(&["vendor.com/nic=all"]), None),
        (with_file, named(&["/dev/nvidia3"])),
        (json!({ "devicerequests": [{ "driver": "nvidia", "count": 1 }] }), Some(Gpus::Count(1))),
        (json!({ "Privileged": true }), named(&[])),
        (json!({ "Privileged": false, "DeviceRequests": null, "Devices": [] }), None),
        (Value::Null, None),
    ] {
        assert_eq!(spec(host_config.clone(), &[], &[]).wish(false), expected, "{host_config}");
    }
}

#[test]
fn the_variable_counts_under_nvidias_runtime_and_after_any_request() {
    let all = ["NVIDIA_VISIBLE_DEVICES=all"];
    for (env, image_env, expected) in [
        (&[][..], &all[..], Some(Gpus::All)),
        (&["NVIDIA_VISIBLE_DEVICES=1,2"], &all, named(&["1", "2"])),
        (&["NVIDIA_VISIBLE_DEVICES=void"], &all, None),
        (&["NVIDIA_VISIBLE_DEVICES="], &all, None),
        (&["NVIDIA_VISIBLE_DEVICES"], &all, None),
        (&[], &["CUDA_VERSION=8.0"], Some(Gpus::All)),
        (&[], &["CUDA_VERSION=12.4", "NVIDIA_REQUIRE_CUDA=cuda>=12.4"], None),
    ] {
        assert_eq!(spec(json!({}), env, image_env).wish(true), expected, "{env:?} {image_env:?}");
        assert_eq!(spec(json!({}), env, image_env).wish(false), None);
        assert_eq!(spec(gpus(0, &["0"]), env, image_env).wish(true), named(&["0"]));
    }
}

#[test]
fn a_confined_container_names_only_its_boards_and_keeps_all_else() {
    let mut host_config = gpus(-1, &[]);
    host_config["ShmSize"] = json!(1_u64 << 60);
    host_config["RestartPolicy"] = json!({ "Name": "always" });
    let (made, warning) = confined(
        spec(host_config.clone(), &["A=b", "NVIDIA_VISIBLE_DEVICES=all"], &[]),
        None,
        false,
    );
    let host = &made["HostConfig"];
    assert_eq!(host["DeviceRequests"], gpus(0, &["GPU-c", "GPU-d"])["DeviceRequests"]);
    assert_eq!(made["Env"], json!(["A=b", "NVIDIA_VISIBLE_DEVICES=GPU-c,GPU-d"]));
    assert_eq!((&made["Cmd"], &host["ShmSize"]), (&json!(["true"]), &host_config["ShmSize"]));
    assert_eq!(
        (&host["CgroupParent"], &made["Labels"][BOARDS_LABEL]),
        (&json!("bobs.slice"), &json!("GPU-c,GPU-d"))
    );
    assert_eq!((&host["RestartPolicy"]["Name"], warning), (&json!("always"), vec![]));

    let (made, warning) = confined(spec(host_config, &[], &[]), None, true);
    assert_eq!(
        (&made["HostConfig"]["RestartPolicy"]["Name"], warning),
        (&json!("no"), vec![NO_RESTART.into()])
    );
}

#[test]
fn cdi_names_stay_cdi_names() {
    let asked = spec(
        cdi(&["vendor.com/nic=all", "nvidia.com/gpu=all"]),
        &["NVIDIA_VISIBLE_DEVICES=nvidia.com/gpu=all"],
        &[],
    );
    let (made, _) = confined(asked, None, false);
    let ids = json!(["vendor.com/nic=all", "nvidia.com/gpu=2", "nvidia.com/gpu=3"]);
    assert_eq!(made["HostConfig"]["DeviceRequests"][0]["DeviceIDs"], ids);
    assert_eq!(made["Env"], json!(["NVIDIA_VISIBLE_DEVICES=nvidia.com/gpu=2,nvidia.com/gpu=3"]));
}

#[test]
fn a_share_comes_with_its_variables_unless_the_image_has_its_own() {
    let (made, _) =
        confined(spec(gpus(1, &[]), &[], &["TF_FORCE_GPU_ALLOW_GROWTH=false"]), Some(8192), false);
    let env = made["Env"].to_string();
    assert!(
        env.contains("GPULOCK_MEMORY=8192") && !env.contains("TF_FORCE_GPU_ALLOW_GROWTH="),
        "{env}"
    );
}

#[test]
fn names_of_other_boards_give_way_to_its_own_in_every_form() {
    let mut asked = cdi(&["nvidia.com/gpu=0"]);
    asked["Devices"] =
        json!([{ "PathOnHost": "/dev/nvidia0" }, { "PathOnHost": "/dev/nvidiactl" }]);
    let made =
        Spec::parse(confined(spec(asked, &[], &[]), None, false).0.to_string().as_bytes()).unwrap();
    assert_eq!(made.wish(false), named(&["2", "3", "/dev/nvidia6", "/dev/nvidia4"]));
    assert_eq!(made.host_config.unwrap().devices.unwrap()[0]["PathOnHost"], "/dev/nvidiactl");
}

#[test]
fn a_request_for_none_leaves_nothing_to_the_image() {
    let mut asked = spec(gpus(0, &[]), &[], &["NVIDIA_VISIBLE_DEVICES=all"]);
    assert_eq!((asked.drop_requests_for_none(), asked.wish(true)), (Some(NO_COUNT), None));
    assert!(asked.host_config.unwrap().device_requests.unwrap().is_empty());
}

#[test]
fn the_variable_names_its_boards_as_cuda_counts_them_inside() {
    let plain = json!({});
    let (privileged, ruled) =
        (json!({ "Privileged": true }), json!({ "DeviceCgroupRules": ["c 189:* rmw"] }));
    for (host, typed, expected, is_told) in [
        (&plain, None, None, false),
        (&plain, Some("2,3"), Some("0,1"), true),
        (&plain, Some("3"), Some("1"), true),
        (&plain, Some("7"), Some("0"), true),
        (&plain, Some("1"), Some("1"), false),
        (&plain, Some("GPU-d"), Some("GPU-d"), false),
        (&plain, Some(""), Some(""), false),
        (&plain, Some("-1"), Some("-1"), false),
        (&privileged, None, Some("2,3"), false),
        (&privileged, Some("3"), Some("3"), false),
        (&privileged, Some("0"), Some("2"), true),
        (&ruled, None, Some("GPU-c,GPU-d"), false),
    ] {
        let setting = typed.map(|it| format!("CUDA_VISIBLE_DEVICES={it}"));
        let (made, said) =
            confined(spec(host.clone(), &Vec::from_iter(setting.as_deref()), &[]), None, false);
        let made = Spec::parse(made.to_string().as_bytes()).unwrap();
        assert_eq!(
            (made.variable("CUDA_VISIBLE_DEVICES"), said.len()),
            (expected, is_told.into()),
            "{host} {typed:?}"
        );
    }
}

#[test]
fn a_committed_image_passes_on_neither_its_containers_boards_nor_its_share() {
    let mut privileged = gpus(-1, &[]);
    privileged["Privileged"] = true.into();
    let (first, _) = confined(spec(privileged, &[], &[]), Some(4096), false);
    let mut second = spec(json!({}), &[], &[]);
    second.inherit(serde_json::from_value(first["Env"].clone()).unwrap(), "GPU-c,GPU-d");
    assert_eq!(second.wish(true), Some(Gpus::All));
    let env = confined(second, None, false).0["Env"].take();
    for name in ["CUDA_VISIBLE_DEVICES=0,1", "CUPY_GPU_MEMORY_LIMIT", "GPULOCK_MEMORY"] {
        assert!(env.as_array().unwrap().contains(&name.into()), "{env}");
    }
}
