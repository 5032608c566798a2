#!/usr/bin/env bash
# bootstrap.sh NAME [SUITE]
#
# Makes NAME.tar, a minimal root file system with systemd, logind, sshd, cron and Exim, and
# NAME-containers.tar, which also has Docker, Compose, Podman and needrestart. They come from this
# machine's own mirror, and are of its own release unless a later SUITE is named, so that what is built
# here runs there.
set -euo pipefail
name=$(realpath "$1")

# debootstrap mounts things and runs packages' scripts, so it gets namespaces of its own.
if [[ $$ != 1 ]]; then
    exec unshare --mount --propagation private --pid --uts --ipc --fork --kill-child --mount-proc \
        bash "$0" "$@"
fi
# shellcheck source=/dev/null
own=$(. /etc/os-release && echo "$VERSION_CODENAME")
suite=${2:-$own}
# shellcheck disable=SC2016 # These are apt's fields.
mirrors=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $own" 'Component: main')
if [[ ! $mirrors ]]; then
    echo "apt has no source for $own." >&2
    exit 1
fi

quietly() {
    local log
    log=$("$@" 2>&1) || { echo "$log" >&2 && return 1; }
}

pack() {
    rm -rf "$root"/var/cache/apt/{*.bin,archives/*.deb} "$root"/var/lib/apt/lists/*_*
    tar -C "$root" --one-file-system --exclude='./dev/*' -cf "$1.new" .
    mv "$1.new" "$1"
}

root=$(mktemp -d)
trap 'umount -l "$root"; rmdir "$root"' EXIT
mount -t tmpfs -o mode=755 system "$root"
include=systemd,systemd-sysv,dbus,libpam-systemd,openssh-server,iproute2,login,procps,python3,sudo,tmux
include+=,cron,dbus-user-session,exim4-daemon-light
quietly debootstrap --variant=minbase "--include=$include" "$suite" "$root" "${mirrors%%$'\n'*}"
pack "$name.tar"

# This machine's apt fetches them, since it knows the way to the mirror.
apt=(apt-get -qq -y --no-install-recommends -o "Dir::Etc::sourcelist=$root/etc/apt/sources.list"
    -o "Dir::Etc::sourceparts=$root/etc/apt/sources.list.d" -o "Dir::State=$root/var/lib/apt"
    -o "Dir::State::status=$root/var/lib/dpkg/status" -o "Dir::Cache=$root/var/cache/apt"
    -o APT::Sandbox::User=root)
engines=(docker.io docker-compose podman crun uidmap catatonit busybox-static fuse-overlayfs needrestart)
quietly "${apt[@]}" update
# Debian 13 has Docker's command line in a package of its own.
if "${apt[@]}" install --simulate docker-cli >/dev/null 2>&1; then engines+=(docker-cli); fi
quietly "${apt[@]}" install --download-only "${engines[@]}"
install -m 755 <(printf '#!/bin/sh\nexit 101\n') "$root/usr/sbin/policy-rc.d"
mount -t proc proc "$root/proc"
quietly chroot "$root" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -y --no-install-recommends --no-download install "${engines[@]}"
umount "$root/proc"
rm "$root/usr/sbin/policy-rc.d"
pack "$name-containers.tar"
