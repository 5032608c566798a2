#!/usr/bin/env bash
# `sudo make install`: builds the package, with whatever that takes, and installs it.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=etc/needs.sh
. etc/needs.sh
require_apt
if ((EUID != 0)); then
    echo "Run this as: sudo make install" >&2
    exit 1
fi

# The build is left to whoever owns the clone: Rust is likely theirs, and so should `target` be.
builder=$(stat -c %U .)
getent passwd "$builder" >/dev/null || builder=root
home=$(getent passwd "$builder" | cut -d: -f6)
as_builder() {
    if [[ $builder == root ]]; then
        env "PATH=$path" "$@"
    else
        runuser -u "$builder" -- env "HOME=$home" "PATH=$path" "$@"
    fi
}

oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
has_rust() {
    local version
    version=$(as_builder cargo --version 2>/dev/null | cut -d' ' -f2)
    [[ $version ]] && dpkg --compare-versions "$version" ge "$oldest"
}

# Debian keeps a newer Rust as cargo-web, and Ubuntu as cargo-1.NN.
packaged_rust() {
    local package version
    for package in cargo cargo-web $(apt-cache pkgnames cargo-1. | grep -Ex 'cargo-1\.[0-9]+' | sort -V); do
        version=$(LC_ALL=C apt-cache policy "$package" | sed -n 's/^ *Candidate: \([0-9]\)/\1/p')
        if [[ $version ]] && dpkg --compare-versions "$version" ge "$oldest"; then
            echo "$package"
            return
        fi
    done
}

install_missing ca-certificates dpkg-dev gcc libc6-dev
path=$home/.cargo/bin:$PATH
if ! has_rust; then
    update_lists
    package=$(packaged_rust)
    [[ ! $package ]] || install_missing "$package"
    path=/usr/lib/rust-${package#cargo-}/bin:/usr/bin:$PATH
    if ! has_rust; then
        echo "gpulock needs Rust $oldest or later, which this release does not package." >&2
        echo "Install it as $builder with rustup (https://rustup.rs), and run this again." >&2
        exit 1
    fi
fi
as_builder make deb

# apt reads the package as a user of its own, who cannot enter a home directory.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
install -m 644 target/packages/gpulock_*.deb "$copy"
chmod 755 "$copy"
DEBIAN_FRONTEND=noninteractive apt-get -q -y install --reinstall --no-install-recommends \
    -o Dpkg::Options::=--force-confold "$copy"/*.deb

echo
gpulock doctor || echo "gpulock is installed, but see the faults above."
