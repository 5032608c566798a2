#!/usr/bin/env bash
# Builds the Debian package of the commit that tests/released-commit names, as
# target/released/COMMIT.deb, unless that is already there. It needs no root.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=$(<tests/released-commit)
package=$PWD/target/released/$commit.deb
[[ ! -e $package ]] || exit 0

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "The released commit $commit, which tests/released-commit names, is missing." >&2
    if ! command -v git >/dev/null; then
        echo "It is read with git, which is not installed." >&2
    elif [[ ! -e .git ]]; then
        echo "This tree has no git history. Run the tests in a full clone: git clone URL" >&2
    elif [[ $(git rev-parse --is-shallow-repository) == true ]]; then
        echo "This clone is shallow. Fetch its history: git fetch --unshallow" >&2
    else
        echo "Fetch it: git fetch origin $commit" >&2
    fi
    exit 1
fi

echo "Building the released commit, $commit"
rm -rf target/released
mkdir -p target/released/source
git archive "$commit" | tar -x -C target/released/source
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct "$commit")
export SOURCE_DATE_EPOCH
cd target/released/source

# This build has a directory of its own. In a shared one, cargo would take the two trees' crates
# for the same, and could leave released code in the present programs.
export CARGO_TARGET_DIR=$PWD/target CARGO_BUILD_BUILD_DIR=$PWD/target BUILD=$PWD/target/release
# Only the programs' behaviour is tested, so no time goes into making them fast or small.
export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off \
    CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 DPKG_DEB_COMPRESSOR_TYPE=gzip
cargo build --quiet --release --locked --workspace --exclude gpulock-tests \
    --exclude gpulock-traces --exclude gpulock-trials

# A tilde sorts first, so apt sees an upgrade even while both trees have the same version.
sed -i 's/^Version: .*/&~released/' etc/deb/control
etc/deb/build.sh >/dev/null
mv target/packages/gpulock_*.deb "$package"
cd ..
rm -rf source
