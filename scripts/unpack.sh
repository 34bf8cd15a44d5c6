#!/usr/bin/env bash
# unpack.sh DIRECTORY PACKAGE... unpacks Debian packages into a directory, unless they are there already.
# It is for servers, whose installation would start a service and have it start again at each boot.
# Their dependencies are the caller's concern.
set -euo pipefail

directory=$1
shift
if [[ $(cat "$directory/unpacked" 2>/dev/null) == "$*" ]]; then
	exit 0
fi
if ! command -v apt-get >/dev/null; then
	echo "Missing: apt-get, which fetches $*." >&2
	exit 1
fi

echo "Unpacking $* from Debian into $directory."
downloads=$(mktemp -d)
trap 'rm -rf "$downloads"' EXIT
if ((EUID == 0)); then
	apt-get update -qq
	chown _apt "$downloads" # apt-get downloads as that user
fi
(cd "$downloads" && apt-get download -qq "$@")
mkdir -p "$directory"
for package in "$downloads"/*.deb; do
	dpkg-deb --extract "$package" "$directory"
done
echo "$*" >"$directory/unpacked"
