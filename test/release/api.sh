#!/usr/bin/env bash
# api.sh RELEASE MODULE... fails if apidiff finds a change that would break a program written against
# that commit, or if the commit is not in the git history here.
set -euo pipefail
cd "$(dirname "$0")/../.."
release=$1

if ! git cat-file -e "$release^{commit}"; then
	echo "Cannot compare the API with the release $release: this checkout lacks that commit. Fetch the whole history." >&2
	exit 1
fi
old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT
git archive "$release" | tar -x -C "$old"
for module in "${@:2}"; do
	[[ -e $old/$module/go.mod ]] || continue # newer than the release
	path=$(cd "$module" && go list -m)
	(cd "$old/$module" && apidiff -m -w "$old/exported" "$path")
	breaks=$(cd "$module" && apidiff -m -incompatible "$old/exported" "$path" 2> >(grep -v '^Ignoring internal' >&2))
	if [[ $breaks ]]; then
		printf '%s has changed incompatibly since %s:\n%s\n' "$path" "$release" "$breaks" >&2
		exit 1
	fi
done
