#!/usr/bin/env bash
# demo.sh play|shell real|simulated|COUNT|FILE
#
# Runs inside the private world, by `make demo` and `make demo-shell`.
set -euo pipefail
mode=$1 boards=${2/#simulated/4}
[[ -d /run/world ]] || { echo "Run this through make demo." >&2 && exit 1; }

say() {
    printf '\n# %s\n' "$*"
}

wait_for() {
    for _ in {1..300}; do
        ! "$@" || return 0
        sleep 0.1
    done
    echo "Gave up waiting for: $*" >&2
    cat /var/log/gpufs.log >&2
    exit 1
}

# Opens an SSH session that stays until log_out, and is fed through two pipes.
declare -A to from
log_in() {
    local input output
    echo "\$ ssh $1@gpuhost"
    mkfifo "/tmp/$1.in" "/tmp/$1.out"
    ssh "$1@gpuhost" 'bash 2>&1' <"/tmp/$1.in" >"/tmp/$1.out" 2>&1 &
    exec {input}>"/tmp/$1.in" {output}<"/tmp/$1.out"
    to[$1]=$input from[$1]=$output
}

log_out() {
    echo "$1\$ exit"
    echo exit >&"${to[$1]}"
}

# as USER works|fails COMMAND: shows the command and its output, and stops on a surprise.
as() {
    local line
    echo "$1\$ $3"
    echo "$3; echo \"status \$?\"" >&"${to[$1]}"
    while IFS= read -r line <&"${from[$1]}" && [[ $line != "status "* ]]; do
        printf '%s\n' "${line/#bash: line *: echo:/bash: echo:}"
    done
    case $2:$line in
    "works:status 0" | "fails:status "[1-9]*) ;;
    *) echo "The demo expected a command that $2." >&2 && exit 1 ;;
    esac
}

all_free() {
    [[ $(</run/gpus/free) == "$1" ]]
}

# A real board is given the clocks that it has, so that it is left as it was.
clocks_for() {
    local supported=/run/gpus/$1/supported_clocks
    if [[ $boards == real ]]; then
        cat "/run/gpus/$1/app_clocks"
    else
        grep -x 3505,1002 "$supported" || sed -n 1p "$supported"
    fi
}

play() {
    local free first spare whole clocks
    free=$(</run/gpus/free)
    IFS=, read -r first spare _ <<<"$free"
    # Settings are made on a MIG instance's board.
    whole=${first:-0} && whole=${whole%%/*}

    if [[ $first ]]; then
        say "alice logs in, and has a board until she logs out."
    else
        say "alice logs in. No board is free, so her programs see none."
    fi
    log_in alice
    # shellcheck disable=SC2016 # It is for alice's shell to expand.
    as alice works 'echo $CUDA_VISIBLE_DEVICES'
    as alice works "cat /run/gpus/${first:-0}/owner"
    if [[ $spare ]]; then
        say "She takes another, by writing to a file."
        as alice works "echo 1 > /run/gpus/$spare/lock"
    fi

    say "ada logs in. She is an administrator, but cannot lock what someone else has."
    log_in ada
    # shellcheck disable=SC2016 # It is for ada's shell to expand.
    as ada works 'echo $CUDA_VISIBLE_DEVICES'
    as ada fails "echo 1 > /run/gpus/${spare:-${first:-0}}/lock"
    as ada works "cat /run/gpus/last_error"

    if [[ $spare && $boards != real ]]; then
        say "ada's script names alice's board, as most scripts name a fixed one. It is steered to her own."
        as ada works "CUDA_VISIBLE_DEVICES=${first%%/*} train"
    fi

    say "Only administrators set clocks."
    clocks=$(clocks_for "$whole")
    as alice fails "echo ${clocks/N\/A/default} > /run/gpus/$whole/app_clocks"
    if [[ $clocks == N/A ]]; then
        say "This board has no application clocks for the demo to set."
    else
        as ada works "echo $clocks > /run/gpus/$whole/app_clocks"
        as ada works "cat /run/gpus/$whole/app_clocks"
    fi
    as ada works "gpulock status"

    if [[ $first ]]; then
        say "alice submits a sweep, which goes on after she has logged out."
        as alice works "gpulock submit --array 1-6 -- sh -c 'sleep 1; echo on GPU \$CUDA_VISIBLE_DEVICES'"
        as alice works "gpulock jobs"
    fi
    log_out alice
    log_out ada
    if [[ $first ]]; then
        echo "\$ ssh alice@gpuhost 'gpulock wait 1 && gpulock jobs && gpulock logs 1.6'"
        ssh alice@gpuhost 'gpulock wait 1 && gpulock jobs && gpulock logs 1.6'
    fi

    say "With everyone logged out, the boards are free."
    wait_for all_free "$free"
    echo "\$ cat /run/gpus/free"
    cat /run/gpus/free
}

options=() kind=real
[[ $boards == real ]] || options=(--simulate "$boards") kind=simulated
if [[ $kind == simulated ]]; then
    install /run/world/scripts/train.py /usr/bin/train
    echo "GPUSIM_SCENARIO=$boards" >/run/environment
    echo 'session optional pam_env.so envfile=/run/environment' >>/etc/pam.d/sshd
fi
# A bad recording, or a missing driver, is better told now than after a wait.
gpufs --probe "${options[@]}" >/dev/null
setsid -f gpufs "${options[@]}" </dev/null >/var/log/gpufs.log 2>&1
wait_for test -e /run/gpus/free

say "A private world with its own users, PAM stack and sshd, on $kind boards."
if [[ $mode == play ]]; then
    play
else
    cat <<'EOF'
# You are its root. Its users are alice, bob, carol and the administrator ada. Try:
#     ssh alice@gpuhost
#     gpulock status
#     ls /run/gpus/0
# The daemon's log is /var/log/gpufs.log. `exit` ends the world.
EOF
    PS1='world# ' bash --norc -i || true
fi
