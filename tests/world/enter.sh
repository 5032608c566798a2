#!/usr/bin/env bash
# enter.sh BUILD_DIR COMMAND...
#
# Runs COMMAND as root in a private world: new mount, pid, network, UTS and IPC namespaces, with
# their own users, PAM stack, /run and /dev, gpulock from BUILD_DIR, and a real sshd on loopback.
# All of it is in memory, and goes when COMMAND ends. This folder appears as /run/world/scripts.
#
# The root of all the cgroups that it sees is one that is made for it, by the caller if WORLD_CGROUP
# names one. WORLD_EXTRA may list paths, between colons, to be copied to /run/world/extra.
# With WORLD_LAB set, it also has the programs under target/lab.
set -euo pipefail

if ((EUID != 0)); then
    echo "The private world needs root, to make its namespaces." >&2
    exit 1
fi
# Nothing below this runs anywhere but as pid 1 of the namespaces that are made here.
if [[ $$ != 1 || ${1-} != --inside ]]; then
    if [[ ! ${WORLD_CGROUP-} ]]; then
        # shellcheck source=tests/cgroup.sh
        . "$(dirname "$0")/../cgroup.sh"
        make_cgroup
        trap remove_cgroup EXIT
        WORLD_CGROUP=$cgroup bash "$0" "$@"
        exit
    fi
    echo $$ >"$WORLD_CGROUP/cgroup.procs"
    exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8 TERM="${TERM:-dumb}" \
        WORLD_EXTRA="${WORLD_EXTRA-}" WORLD_LAB="${WORLD_LAB-}" \
        unshare --mount --propagation private --pid --net --uts --ipc --cgroup --fork --kill-child \
        bash "$0" --inside "$@"
fi
build=$(realpath "$2")
shift 2
scripts=$(dirname "$(realpath "$0")")
packages=$scripts/../../target/world
world=/run/world
umask 022

need() {
    [[ -e $1 ]] || { echo "$1 is missing: run this through make." >&2 && exit 1; }
}

fresh() {
    mkdir -p "$1"
    mount -t tmpfs -o "mode=${2:-755}" world "$1"
}

# The checkout may lie in a directory that is about to be covered, so everything is copied first.
copy_programs() {
    local lib=$world/usr/lib/gpulock
    need "$packages/stamp"
    need "$build/libpam_gpulock.so"
    cp -r "$packages/usr" "$world/usr"
    cp -r "$scripts" "$world/scripts"
    IFS=: read -ra extra <<<"$WORLD_EXTRA"
    mkdir "$world/extra"
    ((${#extra[@]} == 0)) || cp -r --preserve=timestamps "${extra[@]}" "$world/extra"
    chmod -R a+rX "$world"
    install -D "$build/gpufs" "$world/usr/bin/gpufs"
    install -t "$world/usr/bin" "$build"/gpulock{,-views}
    for name in gpu_lock gpu_usage cuthon; do
        ln -sf gpulock "$world/usr/bin/$name"
    done
    "$scripts/../../etc/python/as-command.sh" /usr/bin >"$world/usr/bin/gpu_lock.py"
    chmod 755 "$world/usr/bin/gpu_lock.py"
    install -D "$build/libpam_gpulock.so" "$lib/pam_gpulock.so"
    install -t "$lib" "$build/libgpulock_cuda.so"
    install -D "$build/libgpusim_cuda.so" "$lib/stand-in/libcuda.so.1"
    # Beside a real driver, that is found first.
    ln -s gpulock/stand-in/libcuda.so.1 "$world/usr/lib"
    install -D "$build/libgpusim_nvml.so" "$lib/stand-in/libnvidia-ml.so.1"
    mkdir -p "$world/usr/lib/pam.d"
    sed s/@ACCOUNT@/common-account/ "$scripts/../../etc/pam-job" >"$world/usr/lib/pam.d/gpulock-job"
    for program in sudo fusermount3; do
        [[ ! -e $world/usr/bin/$program ]] || chmod u+s "$world/usr/bin/$program"
    done
}

make_devices() {
    fresh $world/dev
    cp -a /dev/{full,null,random,tty,urandom,zero} $world/dev
    if compgen -G '/dev/nvidia*' >/dev/null; then
        cp -a /dev/nvidia* $world/dev
    fi
    mknod -m 666 $world/dev/fuse c 10 229
    mount --move $world/dev /dev
    mkdir /dev/pts
    mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts /dev/pts
    ln -s pts/ptmx /dev/ptmx
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr
    fresh /dev/shm 1777
}

cover_the_host() {
    local -A layers=([usr]=/usr [etc]=/etc)
    if [[ $WORLD_LAB ]]; then
        need "$packages/../lab/stamp"
        mkdir $world/lab
        mount --bind -o ro "$packages/../lab/usr" $world/lab
        layers[usr]+=:$world/lab
    fi
    for dir in usr etc; do
        mkdir -p "$world/$dir" "$world/$dir.work"
        mount -t overlay -o "lowerdir=${layers[$dir]},upperdir=$world/$dir,workdir=$world/$dir.work" world "/$dir"
    done
    for dir in /etc/{gpulock,pam.d,profile.d,ssh} /home /root /usr/local /var; do
        fresh "$dir"
    done
    fresh /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    fresh /tmp 1777
    mkdir -p /run/sshd /usr/local/bin /var/lib /var/log
    ln -s /run /var/run
    # A test's mail must not reach a real mail system.
    rm -f /usr/sbin/sendmail
    # Some of these may be links to elsewhere, which writing would follow.
    rm -f /etc/{fuse.conf,group,gshadow,hosts,nsswitch.conf,passwd,shadow,sudo.conf,sudoers}
    cd /root
    echo gpuhost >/proc/sys/kernel/hostname
    echo "127.0.0.1 localhost gpuhost" >/etc/hosts
    printf '%s: files\n' passwd group shadow hosts sudoers >/etc/nsswitch.conf
    ip link set lo up
}

make_users() {
    local homes=() accounts=(root:0 sshd:100 backup:900 nobody:65534)
    accounts+=(alice:1000 bob:1001 carol:1002 ada:1003)
    for n in {1..25}; do
        accounts+=("user$n:$((2000 + n))")
    done
    for account in "${accounts[@]}"; do
        local name=${account%:*} id=${account#*:}
        echo "$name:x:$id:$id::/home/$name:/bin/bash" >>/etc/passwd
        echo "$name:*:20000::::::" >>/etc/shadow
        echo "$name:x:$id:" >>/etc/group
        homes+=("/home/$name")
    done
    mkdir "${homes[@]}"
    for name in alice bob carol ada; do
        chown "$name:" "/home/$name"
    done
    printf '%s\n' tty:x:5: gpuadmin:x:500:ada lab:x:501:alice >>/etc/group
    printf '%s\n' 'root ALL=(ALL) ALL' 'alice ALL=(ALL) NOPASSWD: ALL' 'Defaults use_pty' >/etc/sudoers
    chmod 440 /etc/shadow /etc/sudoers
}

# As on Debian, su and sudo share sshd's session stack.
make_pam_stack() {
    printf 'session %s\n' 'required pam_unix.so' 'optional /usr/lib/gpulock/pam_gpulock.so' \
        >/etc/pam.d/common-session
    echo 'account required pam_unix.so' >/etc/pam.d/common-account
    for service in sshd login su su-l sudo sudo-i; do
        {
            printf '%s\n' 'auth sufficient pam_rootok.so' 'auth required pam_unix.so'
            echo 'account required pam_unix.so'
            [[ $service == su* ]] || echo 'session optional pam_loginuid.so'
            echo '@include common-session'
        } >"/etc/pam.d/$service"
    done
}

start_sshd() {
    ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/host_key
    ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/user_key
    echo "gpuhost,localhost $(</etc/ssh/host_key.pub)" >/etc/ssh/ssh_known_hosts
    printf '%s\n' 'IdentityFile /etc/ssh/user_key' 'KexAlgorithms curve25519-sha256' \
        'BatchMode yes' 'LogLevel ERROR' >/etc/ssh/ssh_config
    printf '%s\n' 'ListenAddress 127.0.0.1' 'HostKey /etc/ssh/host_key' 'UsePAM yes' \
        'AuthorizedKeysFile /etc/ssh/user_key.pub' 'MaxStartups 200' 'PrintMotd no' \
        'PrintLastLog no' 'Subsystem sftp /usr/lib/openssh/sftp-server' >/etc/ssh/sshd_config
    # From 9.8 on, sshd shuts out an address whose session it saw killed.
    if /usr/sbin/sshd -t -o PerSourcePenalties=no 2>/dev/null; then
        echo 'PerSourcePenalties no' >>/etc/ssh/sshd_config
    fi
    busybox syslogd -O /var/log/syslog
    /usr/sbin/sshd
    for _ in {1..1000}; do
        [[ ! -e /run/sshd.pid ]] || return 0
        sleep 0.01
    done
    echo "sshd did not start" >&2
    return 1
}

mount -t proc proc /proc
fresh /run
mkdir $world
copy_programs
make_devices
cover_the_host
make_users
make_pam_stack
start_sshd
# Not exec: as pid 1, this shell reaps the world's orphans.
"$@"
