#!/usr/bin/env bash
# replay.sh BUILD_DIR RECORDINGS_DIR
#
# Runs replay.py in the private world.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
if [[ ! -d ${2-} ]]; then
    echo "Name a directory of recordings, as in: make replay RECORDINGS=DIR" >&2
    exit 2
fi
copies=$(mktemp -d)
trap 'rm -rf "$copies"' EXIT
cp -rL "$2" "$copies/recordings"
WORLD_EXTRA=$here:$copies/recordings "$here/../world/enter.sh" "$1" \
    python3 /run/world/extra/gpu/replay.py /run/world/extra/recordings
