#!/usr/bin/env bash
# Makes target/packages/gpulock_VERSION_ARCH.deb from a finished build. It needs no root.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=etc/needs.sh
. etc/needs.sh
require_apt
install_missing dpkg-dev
umask 022

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
maintainer=${MAINTAINER:-gpulock developers <gpulock@example.org>}
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/gpulock
doc=$tree/usr/share/doc/gpulock

# Under /lib or /usr/lib, whichever dpkg knows the other modules by.
PAMDIR=$(dirname "$(dpkg-query -L libpam-modules | grep /pam_permit.so)") \
    DESTDIR=$tree PREFIX=/usr ZSH_COMPLETIONS=vendor-completions etc/install.sh
mapfile -t programs < <(find "$tree" -type f -path '*/bin/*' ! -name '*.py' -o -type f -path '*/libexec/*' -o -name '*.so')
strip --strip-unneeded --remove-section=.comment "${programs[@]}"
{
    cat LICENSE
    printf '\nThe programs are linked with these Rust crates, each under its own licence:\n\n'
    cargo tree --locked -e normal,no-proc-macro --prefix none --format '{p} {l}' \
        -p gpufs -p gpulock -p gpulock-cuda -p gpulock-docker -p pam_gpulock | grep -v -e '(/' -e '(\*)' -e '^$' | sort -u
    printf '\nThe Apache licence is in /usr/share/common-licenses/Apache-2.0.\n'
} >"$doc/copyright"
printf 'gpulock (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' \
    "$version" "$version" "$maintainer" "$(date -uR -d "@$SOURCE_DATE_EPOCH")" >"$doc/changelog"
gzip -9n "$doc/changelog" "$tree"/usr/share/man/man*/*

mkdir "$tree/DEBIAN"
install -m 755 etc/deb/{postinst,prerm,postrm} "$tree/DEBIAN"
(cd "$tree" && find etc -type f -printf '/%p\n' | sort >DEBIAN/conffiles)
install -D -m 644 etc/deb/lintian-overrides "$tree/usr/share/lintian/overrides/gpulock"
(cd "$tree" && find . -type f ! -path './etc/*' ! -path './DEBIAN/*' -printf '%P\0' | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
printf 'Source: gpulock\n\nPackage: gpulock\nArchitecture: any\n' >"$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "${programs[@]}")
sed -e "s|@VERSION@|$version|; s|@ARCH@|$(dpkg --print-architecture)|; s|@MAINTAINER@|$maintainer|" \
    -e "s|@SIZE@|$(du -sk "$tree" | cut -f1)|; s|@LIBRARIES@|${libraries#shlibs:Depends=}|" \
    etc/deb/control >"$tree/DEBIAN/control"

mkdir -p target/packages
rm -f target/packages/gpulock_*.deb
dpkg-deb --root-owner-group --build "$tree" target/packages
