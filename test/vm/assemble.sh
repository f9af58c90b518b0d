#!/usr/bin/env bash
# Assembles the guest in the given folder: vmlinuz, initrd.cpio and root.img. The programs under test must
# be in its bin folder. What it downloads stays in the folder for the next run.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$1"

as_root() { if ((EUID)); then sudo "$@"; else "$@"; fi; }

missing=()
command -v qemu-system-x86_64 >/dev/null || missing+=(qemu-system-x86)
command -v xz >/dev/null || missing+=(xz-utils)
command -v cpio >/dev/null || missing+=(cpio)
PATH=$PATH:/usr/sbin:/sbin
command -v mke2fs >/dev/null || missing+=(e2fsprogs)
if ((${#missing[@]})) || [[ ! -d debian ]]; then
	as_root apt-get update -qq
fi
if ((${#missing[@]})); then
	as_root apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

"$here/kernel.sh" linux-image-amd64 .
if [[ ! -e conda/complete ]]; then
	command -v micromamba >/dev/null || { echo "the guest's API server, etcd, runc and grpcurl come from conda-forge: install micromamba" >&2; exit 1; }
	rm -rf conda
	micromamba create -q -y -p "$PWD/conda" -c conda-forge kubernetes-server=1.34 etcd runc grpcurl
	touch conda/complete
fi

gcc -static -s -o bin/hugepages "$here/programs/hugepages.c"

busybox=$(find debian -type f -name busybox -path '*bin/*')

rm -rf root root.img && mkdir -p root/{bin,usr/bin,dev,proc,sys,run,tmp,out,data,var/log,var/lib}
cp -r "$here/rootfs/." root/
cp "$busybox" root/bin/
for applet in $("$busybox" --list); do [[ -e root/bin/$applet ]] || ln -s busybox "root/bin/$applet"; done
ln -s ../run root/var/run
for program in bin/* conda/bin/{etcd,kube-apiserver,runc,grpcurl}; do
	cp -lL "$program" root/usr/bin/ 2>/dev/null || cp -L "$program" root/usr/bin/
	for library in $(ldd "$program" 2>/dev/null | grep -o '/[^ ]*' || true); do
		target=root/lib/x86_64-linux-gnu
		[[ $library != */ld-linux* ]] || target=root/lib64
		mkdir -p "$target" && cp -fL "$library" "$target/"
	done
done
install -m 644 "$(cd "$here" && go list -m -f '{{.Dir}}' k8s.io/kubelet)/pkg/apis/podresources/v1/api.proto" root/etc/podresources.proto
cp "$here/../../deploy/manifests/"*.yaml root/etc/
mke2fs -q -t ext4 -d root root.img 6G >/dev/null
