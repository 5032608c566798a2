#!/usr/bin/env bash
# run.sh BUILD_DIR bench [PART]...
# run.sh BUILD_DIR soak SEED OPERATIONS KILLS [THEN]
#
# Runs a trial in the private world. THEN is a shell command to run there after the fault run's check.
set -euo pipefail
build=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."

extra=("$build/gpulock-trials" tests/trials/check.py tests/fixtures/{faults.c,greedy.py})
if [[ $1 == bench ]]; then
    extra+=(target/peers)
    script='./gpulock-trials "$@"'
else
    script="./gpulock-trials soak $2 $3 $4 && python3 check.py /run/soak/records && { ${5:-true}; }"
fi
WORLD_EXTRA=$(IFS=: && echo "${extra[*]}") exec tests/world/enter.sh "$build" \
    bash -c "cd /run/world/extra && $script" trial "$@"
