#!/usr/bin/env bash
# Makes target/packages/gpulock-VERSION-1.ARCH.rpm from a finished build. It needs no root.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=etc/needs.sh
. etc/needs.sh
if ! command -v rpmbuild >/dev/null; then
    command -v apt-get >/dev/null || { echo "This needs rpmbuild: install rpm-build." >&2 && exit 1; }
    install_missing rpm
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
DESTDIR=$work/tree PREFIX=/usr PAMDIR=/usr/lib64/security PYTHONDIRS=/usr/share/gpulock/python \
    PAMACCOUNT=password-auth etc/install.sh
rm -r "$work/tree/usr/share/pam-configs"
gzip -9n "$work"/tree/usr/share/man/man*/*
install -D -m 644 LICENSE "$work/tree/usr/share/licenses/gpulock/LICENSE"

rpmbuild --quiet -bb --define "_topdir $work" --define "_dbpath $work/db" --define "tree $work/tree" \
    --define "release_version $(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)" etc/rpm/gpulock.spec
mkdir -p target/packages
rm -f target/packages/gpulock-*.rpm
mv -v "$work"/RPMS/*/gpulock-*.rpm target/packages
