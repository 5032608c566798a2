#!/usr/bin/env bash
# Installs what is missing. Each argument names a need:
#
#   build   a C toolchain
#   world   the programs of the private world, unpacked under target/world
#   python  a virtual environment under target/python, with requirements.txt
#   lint    shellcheck
#
# sshd, sudo and the rest of the world are never installed: that would give this machine a new
# user, a new PAM file and a running server.
set -euo pipefail
cd "$(dirname "$0")/.."

WORLD_PACKAGES=(
    busybox dash fuse3 iproute2 openssh-client openssh-server openssh-sftp-server
    pamtester procps python3 rsync strace sudo tmux
)

missing() {
    local package
    for package; do
        [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            echo "$package"
    done
}

install_on_host() {
    local packages sudo=()
    mapfile -t packages < <(missing "$@")
    ((${#packages[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    echo "Installing ${packages[*]}"
    "${sudo[@]}" apt-get -qq update
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install --no-install-recommends "${packages[@]}" >/dev/null
}

unpack_world() {
    # What has to be unpacked depends on what the machine has, and in which versions.
    local stamp packages apt work=$PWD/target/world.new
    stamp=$({ echo "${WORLD_PACKAGES[@]}" && dpkg-query -W; } | sha256sum)
    [[ $(cat target/world/stamp 2>/dev/null) != "$stamp" ]] || return 0

    rm -rf "$work"
    mkdir -p "$work"/{apt/lists/partial,apt/archives/partial,usr}
    mapfile -t packages < <(missing "${WORLD_PACKAGES[@]}")
    if ((${#packages[@]})); then
        echo "Unpacking ${packages[*]} under target/world"
        apt=(apt-get -qq -o "Dir::State::lists=$work/apt/lists" -o "Dir::Cache=$work/apt"
            -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
        # A third party's source that is out of reach must not stop us; the download tells.
        "${apt[@]}" update || true
        "${apt[@]}" install --download-only --no-install-recommends "${packages[@]}"
        for deb in "$work"/apt/archives/*.deb; do
            dpkg-deb -x "$deb" "$work"
        done
    fi
    for dir in bin lib sbin; do
        [[ ! -d $work/$dir ]] || cp -a "$work/$dir" "$work/usr"
    done
    rm -rf target/world "$work"/usr/share/{doc,locale,man}
    mkdir target/world
    mv "$work/usr" target/world
    rm -rf "$work"
    echo "$stamp" >target/world/stamp
}

python_tools() {
    cmp -s tests/requirements.txt target/python/requirements.txt && return 0
    install_on_host python3-venv
    rm -rf target/python
    /usr/bin/python3 -m venv target/python
    target/python/bin/pip install --quiet -r tests/requirements.txt
    cp tests/requirements.txt target/python
}

if ! command -v apt-get >/dev/null; then
    echo "This needs Debian or Ubuntu: there is no apt-get." >&2
    exit 1
fi
mkdir -p target
for need; do
    case $need in
    build) install_on_host gcc libc6-dev ;;
    world) unpack_world ;;
    python) python_tools ;;
    lint) install_on_host shellcheck ;;
    *) echo "unknown need: $need" >&2 && exit 2 ;;
    esac
done
