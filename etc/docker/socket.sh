#!/bin/sh
# Puts the proxy's socket in the place of Docker's, or Docker's back. gpulock-docker.socket runs this.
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
    [ -S "$public" ] && [ "$(stat -c %d:%i "$public")" = "$(stat -c %d:%i "$own/proxy.sock")" ]
}

case ${1-} in
divert)
    is_diverted && exit
    ln -f "$public" "$own/docker.sock"
    chown --reference="$public" "$own/proxy.sock"
    chmod --reference="$public" "$own/proxy.sock"
    publish "$own/proxy.sock"
    ;;
restore)
    if is_diverted; then publish "$own/docker.sock"; fi
    rm -f "$own/docker.sock" "$own/proxy.sock"
    ;;
*) echo "usage: $0 divert|restore" >&2 && exit 2 ;;
esac
