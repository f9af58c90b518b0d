#!/usr/bin/env bash
# get-qemu.sh FOLDER: makes FOLDER/run, which is a QEMU that can count instructions on 16 CPUs. Before
# version 8.1, one CPU starves the others. Debian 12 has a later one in its backports, which is only unpacked.
set -euo pipefail
rm -rf "$1"
mkdir -p "$1/lists/partial"
cd "$1"

installed=$(qemu-system-x86_64 --version | grep -oE '[0-9]+\.[0-9]+' | head -n1)
if dpkg --compare-versions "$installed" ge 8.1; then
	ln -s "$(command -v qemu-system-x86_64)" run
	exit
fi

# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | head -n1)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" >sources.list
apt=(apt-get -qq -o APT::Sandbox::User=root -o Dir::Cache="$PWD" -o Dir::State::Lists="$PWD/lists"
	-o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=-)
"${apt[@]}" update
"${apt[@]}" download -t bookworm-backports qemu-system-x86 qemu-system-data seabios
for package in *.deb; do
	dpkg -x "$package" .
done

cat >run <<'END'
#!/bin/sh
usr=$(dirname "$0")/usr
exec "$usr/bin/qemu-system-x86_64" -L "$usr/share/qemu" -L "$usr/share/seabios" "$@"
END
chmod +x run
