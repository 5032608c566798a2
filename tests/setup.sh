#!/usr/bin/env bash
# Installs what is missing. Each argument names a need:
#
#   build   a C toolchain
#   world   the programs of the private world, unpacked under target/world
#   lab     Prometheus and Chromium for that world, unpacked under target/lab
#   axe     axe-core under target/axe, from npm
#   python  a virtual environment under target/python, with requirements.txt
#   hub     JupyterHub under target/hub; it needs python
#   system  the root file systems of the booted tests, under target/system, and lintian;
#           of the Debian release $SUITE, if that is set
#   slurm   the packages of Slurm and task-spooler that it lacks, under target/slurm; it needs system
#   vm      qemu, and Debian's kernel unpacked under target/kernel; it needs system
#   released the package of the commit that tests/released-commit names, under target/released
#   python2 Python 2.7 under target/python2, from conda-forge
#   libcuda NVIDIA's libcuda.so.1 under target/libcuda, from conda-forge
#   apptainer Apptainer under target/apptainer, from conda-forge
#   lint    shellcheck and luacheck
#   peers   gpustat and nvitop under target/peers, for the benchmarks
#   fuzz    cargo-fuzz under target/fuzz
#
# sshd, sudo and the rest of the world are never installed: that would give this machine a new
# user, a new PAM file and a running server.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=etc/needs.sh
. etc/needs.sh

WORLD_PACKAGES=(
    busybox cron dash fish fuse3 iproute2 lua5.1 lua5.2 lua5.3 lua5.4 luajit mosh openssh-client
    openssh-server openssh-sftp-server pamtester procps python3 rsync strace sudo tmux zsh
)

LAB_PACKAGES=(chromium chromium-driver curl fonts-dejavu-core openssl prometheus)

# download DIR DPKG_STATUS PACKAGE...
#
# Fetches into DIR/apt/archives what a system with that status file lacks for the packages.
download() {
    local apt=(apt-get -qq -o "Dir::State::lists=$1/apt/lists" -o "Dir::Cache=$1/apt"
        -o "Dir::State::status=$2" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$1"/apt/{lists,archives}/partial
    # A third party's source that is out of reach must not stop us; the download tells.
    "${apt[@]}" update || true
    "${apt[@]}" install --download-only --no-install-recommends "${@:3}"
}

# unpack NAME PACKAGE...
unpack() {
    # What has to be unpacked depends on what the machine has, and in which versions.
    local stamp packages into=target/$1 work=$PWD/target/$1.new
    shift
    stamp=$({ echo "$@" && dpkg-query -W; } | sha256sum)
    [[ $(cat "$into/stamp" 2>/dev/null) != "$stamp" ]] || return 0

    rm -rf "$work"
    mkdir -p "$work/usr"
    mapfile -t packages < <(missing "$@")
    if ((${#packages[@]})); then
        echo "Unpacking ${packages[*]} under $into"
        download "$work" /var/lib/dpkg/status "${packages[@]}"
        for deb in "$work"/apt/archives/*.deb; do
            dpkg-deb -x "$deb" "$work"
        done
    fi
    for dir in bin lib sbin; do
        [[ ! -d $work/$dir ]] || cp -a "$work/$dir" "$work/usr"
    done
    rm -rf "$into" "$work"/usr/share/{doc,locale,man,fish/{completions,man,tools},zsh/{functions/Completion,help}}
    mkdir "$into"
    mv "$work/usr" "$into"
    rm -rf "$work"
    echo "$stamp" >"$into/stamp"
}

python_tools() {
    cmp -s tests/requirements.txt target/python/requirements.txt && return 0
    install_missing python3-venv
    rm -rf target/python
    /usr/bin/python3 -m venv target/python
    target/python/bin/pip install --quiet -r tests/requirements.txt
    # The notebook's kernel, apart, to be copied into a world.
    target/python/bin/pip install --quiet --target target/python/kernel ipykernel==6.29.5
    cp tests/requirements.txt target/python
}

jupyterhub() {
    local wanted=(jupyterhub==6.1.1 jupyter_server==2.21.3)
    [[ $(cat target/hub/stamp 2>/dev/null) != "${wanted[*]}" ]] || return 0
    rm -rf target/hub
    target/python/bin/pip install --quiet --target target/hub "${wanted[@]}"
    echo "${wanted[*]}" >target/hub/stamp
}

# The tarballs are made again when the script that makes them changes.
root_file_system() {
    install_missing debootstrap lintian man-db
    mkdir -p target/system
    local root=target/system/root${SUITE:+-$SUITE}
    [[ -e $root.tar ]] && cmp -s tests/system/bootstrap.sh "$root.sh" && return 0
    echo "Making the test system's root file system, $root.tar"
    as_root tests/system/bootstrap.sh "$root" "${SUITE-}"
    cp tests/system/bootstrap.sh "$root.sh"
}

slurm_packages() {
    local work=$PWD/target/slurm.new
    [[ ! target/slurm -nt target/system/root.tar ]] || return 0
    rm -rf "$work" target/slurm
    mkdir -p "$work/debs"
    tar -xOf target/system/root.tar ./var/lib/dpkg/status >"$work/status"
    download "$work" "$work/status" munge slurm-wlm task-spooler
    mv "$work"/apt/archives/*.deb "$work/debs"
    mv "$work/debs" target/slurm
    rm -rf "$work"
}

kernel() {
    local work=$PWD/target/kernel.new
    install_missing qemu-system-x86 e2fsprogs kmod
    [[ ! -d target/kernel ]] || return 0
    rm -rf "$work"
    mkdir "$work"
    tar -xOf target/system/root.tar ./var/lib/dpkg/status >"$work/status"
    download "$work" "$work/status" linux-image-cloud-amd64
    dpkg-deb -x "$work"/apt/archives/linux-image-[0-9]*.deb "$work/kernel"
    mv "$work/kernel" target
    rm -rf "$work"
}

axe_core() {
    local package=axe-core@4.11.0
    [[ $(cat target/axe/stamp 2>/dev/null) != "$package" ]] || return 0
    command -v npm >/dev/null || install_missing npm
    mkdir -p target/axe
    (cd target/axe && tar -xf "$(npm pack --silent "$package")" --strip-components=1 package/axe.min.js)
    echo "$package" >target/axe/stamp
}

# from_conda NAME PACKAGE
from_conda() {
    [[ ! -d target/$1/conda-meta ]] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "Debian has no $2. Install micromamba, which can fetch it." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$PWD/target/$1" --channel conda-forge "$2"
}

peers() {
    [[ ! -d target/peers ]] || return 0
    target/python/bin/pip install --quiet --target target/peers gpustat==1.1.1 nvitop==1.7.2
}

cargo_fuzz() {
    install_missing g++
    [[ -x target/fuzz/bin/cargo-fuzz ]] || cargo install --quiet --locked --root target/fuzz cargo-fuzz
}

require_apt
mkdir -p target
for need; do
    case $need in
    build) install_missing gcc libc6-dev ;;
    system) root_file_system ;;
    slurm) slurm_packages ;;
    vm) kernel ;;
    released) tests/build-released.sh ;;
    world) unpack world "${WORLD_PACKAGES[@]}" ;;
    lab) unpack lab "${LAB_PACKAGES[@]}" ;;
    python) python_tools ;;
    axe) axe_core ;;
    hub) jupyterhub ;;
    python2) from_conda python2 python=2.7 ;;
    libcuda) from_conda libcuda cuda-compat ;;
    apptainer) from_conda apptainer apptainer ;;
    peers) peers ;;
    fuzz) cargo_fuzz ;;
    lint) install_missing shellcheck lua-check ;;
    *) echo "unknown need: $need" >&2 && exit 2 ;;
    esac
done
