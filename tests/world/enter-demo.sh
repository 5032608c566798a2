#!/usr/bin/env bash
# enter-demo.sh BUILD_DIR play|shell real|COUNT|FILE
#
# Runs demo.sh in the private world, with a copy of the scenario or recording.
set -euo pipefail
boards=$3
if [[ $boards != real && $boards == *[!0-9]* ]]; then
    copies=$(mktemp -d)
    trap 'rm -rf "$copies"' EXIT
    name=$(basename -- "$boards" | tr : _)
    cp -L -- "$boards" "$copies/$name"
    export WORLD_EXTRA=$copies/$name
    boards=/run/world/extra/$name
fi
"$(dirname "$0")/enter.sh" "$1" bash /run/world/scripts/demo.sh "$2" "$boards"
