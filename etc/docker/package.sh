#!/bin/sh
# What the packages' scripts do about Docker and its containers. Nothing here may fail an installation.
set -u
socket=${0%/*}/docker-socket
units=/var/lib/gpulock/units.sum

# A connection would start a Docker that has been stopped.
ask() {
    [ -e /run/docker.pid ] && timeout 20 docker -H unix:///run/docker.sock "$@" 2>/dev/null
}

# Prints the name of each container that asks for boards, and after it whether the proxy has made it.
with_boards() {
    ids=$(ask ps -q --no-trunc "$@") && [ "$ids" ] || return 0
    # shellcheck disable=SC2086 # An id has no space.
    ask inspect -f '{{slice .Name 1}} {{.HostConfig.CgroupParent}}, {{json .HostConfig.DeviceRequests}}
        {{- json .HostConfig.Devices}} {{if eq .HostConfig.Runtime "nvidia"}}{{json .Config.Env}}{{end}}' $ids |
        awk '/, .*("gpu"|"nvidia|\/dev\/nvidia|"NVIDIA_VISIBLE_DEVICES=)/ { print $1, $2 ~ /gpulock-docker-/ }'
}

# systemd writes each unit's list of devices anew at a reload, and knows nothing of what NVIDIA's hook has added.
may_reload() {
    [ "$(ask info -f '{{.CgroupDriver}}')" = systemd ] || return 0
    names=$(with_boards | cut -d' ' -f1 | paste -sd' ')
    [ "$names" ] || return 0
    echo "gpulock: systemd was not reloaded, since that can cut these containers off from their GPUs: $names"
    echo "gpulock: it works without that. The next reboot or daemon-reload takes up what has changed in its units."
    return 1
}

reload() {
    sum=$(cat /usr/lib/systemd/system/gpufs.service /usr/lib/systemd/system/gpulock-* | sha256sum)
    [ "$sum" != "$(cat $units 2>/dev/null)" ] || return 0
    if may_reload; then
        systemctl --system daemon-reload && mkdir -p "${units%/*}" && echo "$sum" >$units
    else
        # systemd has yet to learn that Docker's socket wants the proxy's, so this starts that with Docker.
        systemd-run --quiet --unit gpulock-docker-follow --path-property=PathChanged=/run/docker.pid \
            "$0" start systemctl start 2>/dev/null
    fi
}

# The arguments are the command that starts a unit.
start() {
    systemctl -q is-enabled gpulock-docker.socket && ! "$socket" is-diverted || return 0
    if ! systemctl -q is-active docker.socket; then
        [ ! -e /run/docker.pid ] ||
            echo "gpulock: Docker is left alone, since docker.socket does not start it. A container can have anyone's GPUs."
        return 0
    fi
    # What a removal has left of the units is let go first.
    systemctl stop gpulock-docker.socket gpulock-docker.service 2>/dev/null
    "$@" gpulock-docker.socket 2>/dev/null
    # This waits for the start that the socket has asked for.
    ! systemctl -q is-active gpulock-docker.socket || systemctl start gpulock-docker.service 2>/dev/null
    if ! "$socket" is-diverted; then
        echo "gpulock: Docker is left alone, since the proxy before it has not started. A container can have anyone's GPUs."
        echo "gpulock: for the cause, run: systemctl status gpulock-docker"
        return 0
    fi
    echo "gpulock: Docker's containers now get only their makers' GPUs. To opt out: systemctl disable --now gpulock-docker.socket"
    names=$(with_boards --all | awk '!$2 { print $1 }' | paste -sd' ')
    [ -z "$names" ] ||
        echo "gpulock: these containers keep the GPUs that they have, and get their maker's when they are next made: $names"
}

# The proxy goes by itself once it has no client.
retire() {
    systemctl stop gpulock-docker-follow.path 2>/dev/null
    "$socket" retire
    for _ in 1 2 3; do
        [ "$(systemctl is-active gpulock-docker.service)" != active ] || sleep 1
    done
    if [ "$(systemctl is-active gpulock-docker.service)" = active ]; then
        echo "gpulock: Docker has its socket back. The proxy goes on serving attached clients, and containers that have mounted that socket."
    else
        systemctl stop gpulock-docker.socket 2>/dev/null
    fi
    rm -f $units
}

case ${1-} in
reload) reload || true ;;
start) shift; start "$@" || true ;;
retire) retire || true ;;
may-reload) may_reload ;;
*) echo "usage: $0 reload|start COMMAND...|retire|may-reload" >&2 && exit 2 ;;
esac
