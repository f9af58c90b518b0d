#!/usr/bin/env bash
# "check MODULE..." fails if apidiff finds a change that would break a program written against the released API.
# That is the API of the commit that last changed api/released.txt, which "record MODULE..." writes.
set -euo pipefail
cd "$(dirname "$0")/../.."
record=api/released.txt

public_packages() { go list -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./... | grep -Ev '/(internal/|claims$|differential$)'; }

declarations() {
	for package in $(public_packages); do
		echo "# $package"
		go doc -all "$package" | sed -En '/^(CONSTANTS|VARIABLES|FUNCTIONS|TYPES)$/,$p' | grep -Ev '^([A-Z]+$|    |\s*//|$)' | sed -E 's#\s+(//|`).*##'
	done
}

check() {
	if ! git ls-files --error-unmatch "$record" >/dev/null 2>&1; then
		echo "Nothing is compared: $record has no git history here." >&2
		return
	fi
	released=$(git log -1 --format=%h -- "$record")
	old=$(mktemp -d)
	trap 'rm -rf "$old"' EXIT
	git archive "$released" | tar -x -C "$old"
	for module; do
		path=$(cd "$module" && go list -m)
		(cd "$old/$module" && apidiff -m -w "$old/exported" "$path")
		breaks=$(cd "$module" && apidiff -m -incompatible "$old/exported" "$path" 2> >(grep -v '^Ignoring internal' >&2))
		if [[ $breaks ]]; then
			printf '%s has changed incompatibly since %s:\n%s\n' "$path" "$released" "$breaks" >&2
			exit 1
		fi
	done
}

case $1 in
check) check "${@:2}" ;;
record) for module in "${@:2}"; do (cd "$module" && declarations); done >"$record" ;;
*) echo "usage: $0 check|record MODULE..." >&2 && exit 2 ;;
esac
