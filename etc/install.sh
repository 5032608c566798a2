#!/usr/bin/env bash
# Lays out every installed file, from a finished build. The packages are made from this too.
#
#   DESTDIR  where the tree goes                      (default: /)
#   PREFIX   /usr, /usr/local and the like            (default: /usr/local)
#   PAMDIR   where the module goes                    (default: under /usr, beside pam_permit.so;
#                                                      else PREFIX/lib/security)
#   PYTHONDIRS  where the Python module goes          (default: Debian's, for 3 and 2.7)
#   PAMACCOUNT  the PAM stack that checks accounts   (default: common-account, as on Debian)
#   BUILD    the directory of the built programs      (default: target/release)
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
: "${DESTDIR:=}" "${PREFIX:=/usr/local}" "${BUILD:=target/release}"
PREFIX=${PREFIX%/}

system_pamdir=$PREFIX/lib/security
for dir in /usr/lib/"$(uname -m)"-linux-*/security /usr/lib64/security /usr/lib/security; do
    if [[ -e $dir/pam_permit.so || -e ${dir#/usr}/pam_permit.so ]]; then
        system_pamdir=$dir
        break
    fi
done
if [[ $PREFIX == /usr ]]; then
    : "${PAMDIR:=$system_pamdir}"
    module=pam_gpulock.so
else
    : "${PAMDIR:=$PREFIX/lib/security}"
    module=$PAMDIR/pam_gpulock.so
fi

# put MODE PATH: installs standard input. The file is new, so programs that have the old one mapped,
# such as every sshd with an open session, go on with that.
put() {
    mkdir -p "$(dirname "$DESTDIR$2")"
    cat >"$DESTDIR$2.new"
    chmod "$1" "$DESTDIR$2.new"
    mv "$DESTDIR$2.new" "$DESTDIR$2"
}

share=$PREFIX/share
libexec=$PREFIX/libexec/gpulock
put 755 "$PREFIX/bin/gpufs" <"$BUILD/gpufs"
put 755 "$PREFIX/bin/gpulock" <"$BUILD/gpulock"
put 755 "$PREFIX/bin/gpulock-views" <"$BUILD/gpulock-views"
put 644 "$PAMDIR/pam_gpulock.so" <"$BUILD/libpam_gpulock.so"
put 644 "$PREFIX/lib/gpulock/libgpulock_cuda.so" <"$BUILD/libgpulock_cuda.so"
put 755 "$share/gpulock/remove-from-pam" <etc/remove-from-pam
sed "s|@MODULE@|$module|" etc/pam-config | put 644 "$share/pam-configs/gpulock"
sed "s|@ACCOUNT@|${PAMACCOUNT:-common-account}|" etc/pam-job | put 644 "$PREFIX/lib/pam.d/gpulock-job"
put 644 "$PREFIX/lib/pam.d/gpulock-session" <etc/pam-session
needrestart=/etc/needrestart/conf.d/gpulock.conf
[[ -e $DESTDIR$needrestart ]] || put 644 $needrestart <etc/needrestart.conf
for step in prolog task-prolog epilog; do
    sed "s|@BINDIR@|$PREFIX/bin|; s|@STEP@|$step|" etc/slurm/hook.sh | put 755 "$share/gpulock/slurm/$step"
done
put 755 "$libexec/gpulock-docker" <"$BUILD/gpulock-docker"
put 755 "$share/gpulock/docker-socket" <etc/docker/socket.sh
put 755 "$share/gpulock/docker-package" <etc/docker/package.sh
for unit in etc/*.service etc/docker/gpulock-docker.{service,socket}; do
    sed "s|@BINDIR@|$PREFIX/bin|; s|@LIBEXEC@|$libexec|; s|@SHARE@|$share|" "$unit" |
        put 644 "$PREFIX/lib/systemd/system/${unit##*/}"
done
for file in alerts.yml dashboard.json; do
    put 644 "$share/gpulock/$file" <"etc/monitoring/$file"
done
put 644 "$PREFIX/lib/sysusers.d/gpulock.conf" <etc/sysusers.conf
[[ -e $DESTDIR/etc/gpulock/config.toml ]] || put 644 /etc/gpulock/config.toml <etc/config.toml

[[ -e $DESTDIR/etc/profile.d/gpulock.sh ]] || put 644 /etc/profile.d/gpulock.sh <etc/shell/profile.sh
put 644 "$share/fish/vendor_conf.d/gpulock.fish" <etc/shell/conf.fish
for name in gpu_lock gpu_usage cuthon; do
    ln -sf gpulock "$DESTDIR$PREFIX/bin/$name"
done
etc/python/as-command.sh "$PREFIX/bin" | put 755 "$PREFIX/bin/gpu_lock.py"
for dir in ${PYTHONDIRS:-$PREFIX/lib/python3/dist-packages $PREFIX/lib/python2.7/dist-packages}; do
    put 644 "$dir/gpu_lock.py" <etc/python/gpu_lock.py
done
for lua in 5.1 5.2 5.3 5.4; do
    put 644 "$share/lua/$lua/obtain_gpu_lock_id.lua" <etc/lua/obtain_gpu_lock_id.lua
done

"$BUILD/gpulock" completions bash | put 644 "$share/bash-completion/completions/gpulock"
"$BUILD/gpulock" completions zsh | put 644 "$share/zsh/${ZSH_COMPLETIONS:-site-functions}/_gpulock"
"$BUILD/gpulock" completions fish | put 644 "$share/fish/vendor_completions.d/gpulock.fish"
"$BUILD/gpulock-man" docs "$DESTDIR$share/man"
for name in gpu_lock.py gpu_usage cuthon; do
    echo ".so man1/gpu_lock.1" | put 644 "$share/man/man1/$name.1"
done
echo ".so man1/gpulock.1" | put 644 "$share/man/man1/gpulock-views.1"
for doc in README.md CHANGELOG.md CONTRIBUTING.md docs/*.md docs/*.png docs/dev/*.md; do
    put 644 "$share/doc/gpulock/$doc" <"$doc"
done
