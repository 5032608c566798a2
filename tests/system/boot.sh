#!/usr/bin/env bash
# boot.sh TARBALL
#
# Boots the root file system in memory, with its systemd as pid 1 of new pid, mount, network, UTS,
# IPC and cgroup namespaces, in a cgroup made for it. Prints that process's pid, and takes it all
# down when standard input closes.
set -euo pipefail

inside() {
    local root=/run/system
    mount -t tmpfs world /run
    mkdir $root
    mount -t tmpfs -o mode=755 system $root
    tar -C $root -x <&3
    exec 3<&-
    cd $root

    mount -t proc proc proc
    # Docker warns of each container without this, which is the new network namespace's own.
    echo 1 >proc/sys/net/ipv4/ip_forward
    # Read-only, so that nothing that boots can tune the kernel that we share.
    mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro sysfs sys
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    mount -t tmpfs -o mode=755 dev dev
    cp -a /dev/{full,null,random,tty,urandom,zero} dev
    mknod -m 666 dev/fuse c 10 229
    mkdir dev/pts
    mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts dev/pts
    ln -s pts/ptmx dev/ptmx
    echo gpuhost >etc/hostname
    echo "127.0.0.1 localhost gpuhost" >etc/hosts
    for unit in exim4.service console-getty.service getty-static.service systemd-journald-audit.socket; do
        ln -s /dev/null "etc/systemd/system/$unit"
    done

    pivot_root . mnt
    hash -r
    umount -l /mnt
    # As on a machine of its own, where systemd would see to this.
    mount --make-rshared /
    exec env -i container=other setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-syslog \
        /lib/systemd/systemd </dev/null >/dev/null 2>&1
}

if [[ $$ == 1 && $1 == --inside ]]; then
    inside
fi
if ((EUID != 0)); then
    echo "Booting the test system needs root, to make its namespaces." >&2
    exit 1
fi
# shellcheck source=tests/cgroup.sh
. "$(dirname "$0")/../cgroup.sh"
exec 3<"$1"
make_cgroup

take_down() {
    # unshare's end takes systemd with it, and systemd's the whole pid namespace.
    kill -KILL "$outer" 2>/dev/null || true
    wait "$outer" 2>/dev/null || true
    remove_cgroup
}
(
    echo "$BASHPID" >"$cgroup/cgroup.procs"
    exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin \
        unshare --mount --propagation private --pid --net --uts --ipc --cgroup --fork --kill-child \
        bash "$0" --inside
) &
outer=$!
trap take_down EXIT

until init=$(tr -d ' ' <"/proc/$outer/task/$outer/children") &&
    [[ $init && -S /proc/$init/root/run/systemd/private && $(<"/proc/$init/comm") == systemd ]]; do
    kill -0 "$outer"
    sleep 0.02
done
echo "$init"
cat >/dev/null
