#!/usr/bin/env bash
# debian.sh GUEST ROOT: makes the folder ROOT, a Debian system under systemd with runc, etcd and the guest's tests.
# GUEST is the folder that test/vm/assemble.sh has filled. What it downloads stays in the working directory.
# It needs root, for debootstrap.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
guest=$1
root=$2

if [[ ! -d debian ]]; then
	command -v debootstrap >/dev/null || apt-get install -y -qq --no-install-recommends debootstrap
	rm -rf debian.new
	debootstrap --variant=minbase \
		--include=systemd,systemd-sysv,dbus,procps,iproute2,iptables,kmod,containernetworking-plugins,busybox-static,crun,irqbalance \
		bookworm debian.new >debootstrap.log
	(cd debian.new && apt-get download -qq nginx && dpkg -x nginx_*.deb opt/nginx && rm nginx_*.deb)
	mv debian.new debian
fi

[[ -e qemu/run ]] || "$here/get-qemu.sh" "$PWD/qemu"

# The copy is made of hard links, so a file in it is replaced, and never written to.
rm -rf "$root"
cp -al debian "$root"
rm -rf "$root"/var/cache/apt "$root"/usr/share/{doc,man,locale} "$root"/etc/systemd/system/*.wants
rm -f "$root"/etc/{hostname,hosts,resolv.conf,machine-id,ld.so.cache}
cp -a --remove-destination "$here/rootfs/." "$root"/
mkdir -p "$root"/{out,usr/lib/modules,etc/e2e/images}
ln -s /lib/systemd/systemd "$root"/init
for unit in serial-getty@ttyS0 getty-static systemd-logind; do
	ln -s /dev/null "$root/etc/systemd/system/$unit.service"
done
echo node >"$root"/etc/hostname
printf '127.0.0.1 localhost\n192.0.2.1 node\n' >"$root"/etc/hosts
echo 'nameserver 127.0.0.1' >"$root"/etc/resolv.conf
cp "$here"/../vm/rootfs/etc/{machine-id,probe.sh} "$root"/etc/

# The suite validates the kernel's configuration, and kmod cannot read the index that busybox has made.
cp "$guest"/debian/boot/config-* "$root"/boot/
cp -al "$guest"/debian/lib/modules/* "$root"/usr/lib/modules/
rm -rf "$root"/usr/lib/modules/*/{modules.dep,kernel/{sound,drivers/{gpu,media,scsi,net/{ethernet,wireless}}}}
chroot "$root" depmod "$(ls "$guest/debian/lib/modules")"

cp -l "$guest/bin/guest.test" "$guest/bin/hugepages" "$root"/usr/local/bin/
cp -L "$guest"/conda/bin/{etcd,runc} "$root"/usr/local/bin/
cp -L "$guest/conda/lib/libseccomp.so.2" "$root"/usr/local/lib/ # Debian's is too old for this runc
chroot "$root" ldconfig
