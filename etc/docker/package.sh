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
    echo "gpulock: once they have ended, run: systemctl daemon-reload"
    return 1
}

reload() {
    sum=$(cat /usr/lib/systemd/system/gpufs.service /usr/lib/systemd/system/gpulock-* | sha256sum)
    if [ "$sum" != "$(cat $units 2>/dev/null)" ] && may_reload && systemctl --system daemon-reload; then
        mkdir -p "${units%/*}" && echo "$sum" >$units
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
    "$socket" retire
    for _ in 1 2 3; do
        [ "$(systemctl is-active gpulock-docker.service)" != active ] || sleep 1
    done
    if [ "$(systemctl is-active gpulock-docker.service)" = active ]; then
        echo "gpulock: Docker has its socket back. The proxy passes on what its last clients ask, and then exits."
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
