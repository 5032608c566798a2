#!/usr/bin/env bash
# bootstrap.sh TARBALL [SUITE]
#
# Makes a minimal root file system with systemd, logind, sshd, cron and Exim. It comes from this
# machine's own mirror, and is of its own release unless a later SUITE is named, so that what is built
# here runs there.
set -euo pipefail
tarball=$(realpath "$1")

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

root=$(mktemp -d)
trap 'umount -l "$root"; rmdir "$root"' EXIT
mount -t tmpfs -o mode=755 system "$root"
include=systemd,systemd-sysv,dbus,libpam-systemd,openssh-server,iproute2,login,procps,python3,sudo,tmux
include+=,cron,dbus-user-session,exim4-daemon-light
if ! log=$(debootstrap --variant=minbase "--include=$include" "$suite" "$root" "${mirrors%%$'\n'*}" 2>&1); then
    echo "$log" >&2
    exit 1
fi
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*_*
tar -C "$root" --one-file-system --exclude='./dev/*' -cf "$tarball.new" .
mv "$tarball.new" "$tarball"
