#!/usr/bin/env bash
# need.sh PACKAGE... installs those of the Debian packages that are missing, and
# says so. Without the rights, it names the command. On macOS it uses brew.
set -euo pipefail

missing=()
for package in "$@"; do
	case $package in
	python3-*) /usr/bin/python3 -c "import ${package#python3-}" 2>/dev/null ;;
	php-cli) command -v php ;;
	php-*) php --ri "${package#php-}" 2>/dev/null ;;
	lib*) dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed ;;
	prometheus) command -v promtool ;;
	*) command -v "$package" ;;
	esac >/dev/null || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

if command -v apt-get >/dev/null; then
	sudo=()
	if ((EUID != 0)); then
		sudo=(sudo -n)
		if ! sudo -n true 2>/dev/null; then
			echo "Missing: ${missing[*]}. Run: sudo apt-get install ${missing[*]}" >&2
			exit 1
		fi
	fi
	echo "Installing ${missing[*]} with apt-get."
	"${sudo[@]}" apt-get update -qq
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
elif command -v brew >/dev/null; then
	echo "Installing ${missing[*]} with brew."
	brew install "${missing[@]/redis-server/redis}"
else
	echo "Missing: ${missing[*]}. Install with your package manager; this script knows only apt-get and brew." >&2
	exit 1
fi
