//! The package's files, and the functions of its Python and Lua modules.

use super::{TREE, assert_kept, lines};

#[test]
fn every_installed_file_is_kept() {
    let examples = ["usr/bin/cuthon", "etc/gpulock/config.toml", "usr/share/gpulock/alerts.yml"];
    // Nothing runs on the manual's sources or on lintian's notes, so they may be renamed.
    let find = format!(
        "find {TREE} ! -type d ! -path '*/share/doc/*' ! -path '*/share/lintian/*' -printf '%P\\n'"
    );
    assert_kept(&examples, |host| lines(&host.root(&find)));
}

#[test]
fn every_python_function_and_parameter_is_kept() {
    // A parameter can be passed by its name or by its place, so both count.
    let program = format!(
        r#"
import inspect, sys
sys.path.insert(0, "{TREE}/usr/lib/python3/dist-packages")
import gpu_lock
for name in gpu_lock.__all__:
    public = getattr(gpu_lock, name)
    print(name)
    if inspect.isfunction(public):
        for place, parameter in enumerate(inspect.signature(public).parameters, 1):
            print(f"{{name}}: {{place}}. {{parameter}}")"#
    );
    assert_kept(&["NoBoard", "obtain_lock_id", "boards: 3. min_memory"], |host| {
        lines(&host.terminal("alice").python(&program))
    });
}

#[test]
fn every_lua_function_is_kept() {
    let list = format!(
        "LUA_PATH='{TREE}/usr/share/lua/5.4/?.lua' lua5.4 -e \
         'for name in pairs((require \"obtain_gpu_lock_id\")) do print(name) end'"
    );
    assert_kept(&["get_id", "release_id"], |host| lines(&host.root(&list)));
}
