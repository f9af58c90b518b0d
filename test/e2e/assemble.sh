#!/usr/bin/env bash
# assemble.sh GUEST E2E SUITE: makes E2E/root.img, a Debian system under systemd. GUEST is the folder that
# test/vm/assemble.sh has filled, and SUITE has the suite's programs. It needs $HELM, and root for debootstrap.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
guest=$(cd "$1" && pwd)
suite=$(cd "$3" && pwd)
cd "$2"
PATH=$PATH:/usr/sbin:/sbin

"$here/debian.sh" "$guest" root
cp -l "$guest"/bin/{containerd,containerd-shim-runc-v2,ctr,berth,berth-kubelet,kubelet} root/usr/local/bin/
cp -l "$guest/bin/berth-agent" root/usr/bin/
cp -L "$guest/conda/bin/kube-apiserver" root/usr/local/bin/
cp "$here"/../../deploy/manifests/*.yaml root/etc/
cp -l "$suite/e2e_node.test" janitor root/usr/local/bin/
"$HELM" template berth "$here/../../deploy/chart" -n kube-system --kube-version 1.34.0 >root/etc/quiet.yaml \
	--set-json 'pools.default.classes=[{"name": "quiet", "interrupts": "away", "wakeLatency": "0s"}]'
"$here/../vm/kernel.sh" linux-image-6.12-amd64 linux-6.12

"$here/images/build.sh" "$PWD" "$suite" "$PWD/root/etc/e2e/images"

# A guest that is running keeps the image that it has opened.
rm -f root.img.new
mke2fs -q -t ext4 -d root root.img.new 12G >/dev/null
mv root.img.new root.img
