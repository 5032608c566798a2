#!/bin/sh
# Puts the proxy's socket in the place of Docker's, or Docker's back. The proxy's units run this.
#
# A socket can be reached by any hard link to it. So Docker goes on listening as before, and its clients
# need no setting, whether they run under sudo, from cron or in an old shell.
set -eu
public=/run/docker.sock
own=/run/gpulock-docker

# No client finds the name missing in between.
publish() {
    ln -f "$1" "$own/new.sock"
    mv -f "$own/new.sock" "$public"
}

is_diverted() {
    [ -S "$public" ] && [ "$(stat -c %d:%i "$public" "$own/proxy.sock" 2>&1 | uniq | wc -l)" = 1 ]
}

give_back() {
    if is_diverted; then publish "$own/docker.sock"; fi
}

case ${1-} in
divert)
    rm -f "$own/starting"
    is_diverted && exit
    ln -f "$public" "$own/docker.sock"
    chown --reference="$public" "$own/proxy.sock"
    chmod --reference="$public" "$own/proxy.sock"
    publish "$own/proxy.sock"
    ;;
stand-in)
    # A proxy that has run is started again at once, and its clients wait for that.
    [ -e "$own/starting" ] || exit 0
    give_back
    # Until the next try, this serves those who have already connected, and containers that have mounted the socket.
    # shellcheck disable=SC2016 # That is the inner shell's pid.
    timeout 8 sh -c 'LISTEN_PID=$$ LISTEN_FDS=1 exec /lib/systemd/systemd-socket-proxyd "$0" 3<&0' \
        "$own/docker.sock" || [ $? = 124 ] || sleep 8
    ;;
retire)
    give_back
    rm -f "$own/proxy.sock"
    ;;
restore)
    give_back
    rm -f "$own/docker.sock" "$own/proxy.sock" "$own/starting"
    ;;
is-diverted) is_diverted ;;
*) echo "usage: $0 divert|stand-in|retire|restore|is-diverted" >&2 && exit 2 ;;
esac
