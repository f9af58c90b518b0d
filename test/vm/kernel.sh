#!/usr/bin/env bash
# kernel.sh PACKAGE DIR: makes DIR/vmlinuz and DIR/initrd.cpio from the kernel that Debian's meta-package PACKAGE stands for.
# That kernel and busybox stay in DIR/debian.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$2"
cd "$2"

if [[ ! -d debian ]]; then
	rm -rf debian.new && mkdir debian.new
	kernel=$(apt-cache depends "$1" | awk '/Depends: linux-image/ { print $2; exit }')
	(cd debian.new && apt-get download -qq "$kernel" busybox-static && for package in *.deb; do dpkg -x "$package" . && rm "$package"; done)
	mv debian.new debian
fi

busybox=$(find debian -type f -name busybox -path '*bin/*')
modules=$(echo debian/lib/modules/*)
cp debian/boot/vmlinuz-* vmlinuz

# The initramfs only loads drivers and mounts the disk, since runc cannot pivot out of it.
rm -rf initrd && mkdir -p initrd/{bin,dev,new,lib/modules}
cp "$busybox" "$here/initrd-init" initrd/bin/ && mv initrd/bin/initrd-init initrd/init
[[ -e $modules/modules.dep ]] || "$busybox" depmod -b debian "${modules##*/}"
for module in virtio_pci virtio_blk crc32c_generic ext4 9pnet_virtio 9p overlay dummy veth; do
	# A module comes after those that it needs. One that is built in has no line.
	{ grep -E "/$module.ko(.xz)?:" "$modules/modules.dep" || true; } | tr -d : | tr ' ' '\n' | tac
done | awk 'NF && !seen[$0]++' | while read -r file; do
	name=$(basename "$file" .xz)
	xz -dcf "$modules/$file" >"initrd/lib/modules/$name"
	echo "$name" >>initrd/lib/modules/order
done
(cd initrd && find . | cpio --quiet -o -H newc) >initrd.cpio
