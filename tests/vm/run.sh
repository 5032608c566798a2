#!/usr/bin/env bash
# Boots the test system's root file system under qemu, with Debian's own kernel, and has guest.py test the package
# there. The machine has no network. Root is needed only to unpack its files with their owners.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

mkdir "$root"
tar -C "$root" -xf target/system/root.tar
kernel=$(basename target/kernel/boot/vmlinuz-*)
cp -a target/kernel/lib/modules "$root/usr/lib"
depmod --basedir "$root" "${kernel#vmlinuz-}"
echo fuse >"$root/etc/modules-load.d/fuse.conf"
echo gpuhost >"$root/etc/hostname"
echo "127.0.0.1 localhost gpuhost" >"$root/etc/hosts"
install -D -t "$root/opt/vm" tests/vm/guest.py target/packages/gpulock_*.deb
install "$BUILD/libgpusim_nvml.so" "$root/usr/lib/libnvidia-ml.so.1"
units=$root/etc/systemd/system
for unit in exim4.service getty.target; do ln -s /dev/null "$units/$unit"; done
cat >"$units/guest.service" <<'END'
[Unit]
After=ssh.service systemd-logind.service gpufs.service
FailureAction=poweroff-force

[Service]
ExecStart=/usr/bin/python3 -u /opt/vm/guest.py
StandardOutput=tty
TTYPath=/dev/ttyS0
END
ln -s ../guest.service "$units/multi-user.target.wants"
mke2fs -q -t ext4 -d "$root" "$work/disk" 2G >/dev/null

# This kernel needs no initrd for such a disk. The processor is emulated, since a nested KVM can halt at its boot.
timeout 1800 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2G -nographic -nic none -monitor none \
    -drive "file=$work/disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=1 \
    -kernel "target/kernel/boot/$kernel" \
    -append "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet loglevel=2 panic=0 systemd.show_status=0" \
    </dev/null | stdbuf -oL tr -d '\r\033' | tee "$work/console"
grep -q 'All have passed\.$' "$work/console"
