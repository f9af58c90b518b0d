#!/usr/bin/env bash
# assemble-install.sh TOOLS KUBERNETES CONTAINERD IMAGES: makes TOOLS/e2e/install.img, a cluster of one node that has a
# checkout of the chart and the docs. The other arguments are the folders with Kubernetes' programs, with containerd's,
# and with the output of "make images". It needs root, for debootstrap.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
tools=$1
kubernetes=$2
containerd=$3
images=$4
mkdir -p "$tools/e2e"
cd "$tools/e2e"
PATH=$PATH:/usr/sbin:/sbin

"$here/debian.sh" "$tools/guest" install
cp -L "$kubernetes"/{kubelet,kube-apiserver,kube-controller-manager,kube-scheduler} install/usr/local/bin/
cp -L "$containerd"/{containerd,containerd-shim-runc-v2} "$tools/guest/bin/ctr" install/usr/local/bin/
cp -L "$tools"/helm/bin/{helm,kubectl} "$tools/guest/conda/bin/kubeadm" install/usr/local/bin/
sed -i /disabled_plugins/d install/etc/containerd/config.toml # so NRI has its defaults

for phase in certs kubeconfig; do
	chroot install kubeadm init phase "$phase" all --config /etc/e2e/kubeadm.yaml >/dev/null
done

"$here/images/build.sh" "$PWD" "" "$PWD/install/etc/e2e/images"
for image in berth-agent berth-scheduler; do
	tar -C "$images/$image" -cf "install/etc/e2e/images/$image.tar" .
done

mkdir -p install/root/berth
(cd "$here/../.." && cp -r --parents CHANGELOG.md docs deploy/chart "$OLDPWD/install/root/berth/")
[[ ! -e $tools/gpudriver ]] || cp "$tools/gpudriver" install/usr/local/bin/
[[ ! -d $tools/released-agent ]] || cp -r "$tools/released-agent" install/root/

rm -f install.img
mke2fs -q -t ext4 -d install install.img 12G >/dev/null
