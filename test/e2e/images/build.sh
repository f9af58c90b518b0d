#!/usr/bin/env bash
# build.sh E2E SUITE TARGET: the guest can pull no image, so this makes those that the suite names, from the programs
# in E2E and SUITE. Without a SUITE, it makes only pause and busybox.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
parts=$1
suite=$2
target=$3
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT

# pack FILE NAMES CONFIG: makes an image of the folder "layer", and empties that. NAMES are separated by spaces,
# one for each version of the suite.
pack() {
	tar -C layer -cf layer.tar .
	printf '{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/bin"],%s},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
		"$3" "$(sha256sum <layer.tar | cut -d' ' -f1)" >config.json
	printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "${2// /\",\"}" >manifest.json
	tar -cf "$target/$1.tar" manifest.json config.json layer.tar
	rm -rf layer
}

add_busybox() {
	mkdir -p layer/{bin,etc}
	mkdir -m 1777 layer/tmp
	cp "$parts/debian/bin/busybox" layer/bin/
	for applet in $(layer/bin/busybox --list | grep -vx busybox); do
		ln -s busybox "layer/bin/$applet"
	done
}

mkdir layer
gcc -Os -static -s -o layer/pause "$here/pause.c"
pack pause registry.k8s.io/pause:3.10.2 '"Entrypoint":["/pause"]'

add_busybox
pack busybox "$(echo registry.k8s.io/e2e-test-images/busybox:1.37.0-{1,2}) docker.io/library/busybox:1.37" '"Cmd":["sh"]'

[[ -n $suite ]] || exit 0

add_busybox
cp "$suite/sample-device-plugin" layer/sampledeviceplugin
pack plugin "$(echo registry.k8s.io/e2e-test-images/sample-device-plugin:{1.7,1.8.0})" \
	'"Entrypoint":["/sampledeviceplugin","-alsologtostderr"]'

# Only the long run needs the rest.
[[ -e $suite/agnhost ]] || exit 0

mkdir layer
cp "$suite/agnhost" layer/
pack agnhost registry.k8s.io/e2e-test-images/agnhost:2.66.1 '"Entrypoint":["/agnhost"],"Cmd":["pause"]'

mkdir -p layer/{etc,var/log/nginx}
cp "$parts/debian/opt/nginx/usr/sbin/nginx" layer/
chroot "$parts/debian" ldd /opt/nginx/usr/sbin/nginx | grep -o '/[^ ]*' | cut -c2- |
	chroot "$parts/debian" tar -chT - | tar -xC layer
echo 'daemon off; master_process off; pid /nginx.pid; user root root; events {}' >layer/nginx.conf
cp "$parts"/debian/etc/{passwd,group} layer/etc/
pack nginx registry.k8s.io/e2e-test-images/nginx:1.27.0-2 '"Entrypoint":["/nginx","-c","/nginx.conf"]'
