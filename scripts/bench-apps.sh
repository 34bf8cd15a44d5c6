#!/usr/bin/env bash
# bench-apps.sh [FLAG...] [SECTION] runs whole applications and real libraries on Redis, directly and
# through bin/nearside, and then measures what keeping order costs.
# They are installed under .tools/. Only the libraries that MediaWiki and rspamd link to go into the system.
set -euo pipefail
cd "$(dirname "$0")/.."

for program in micromamba npm; do
	if ! command -v "$program" >/dev/null; then
		echo "Missing: $program, which fetches some of the libraries." >&2
		exit 1
	fi
done

scripts/need.sh php-intl php-mbstring php-sqlite3 php-xml \
	libglib2.0-0 libhyperscan5 libluajit-5.1-2 libsodium23 libunwind8
debian=.tools/bench-debian
scripts/unpack.sh "$debian" mediawiki mediawiki-classes rspamd

packages=(python=3.13 django=5.2 celery=5.6 redis-py=7.4)
python=$PWD/.tools/bench-python
if [[ $(cat "$python/installed" 2>/dev/null) != "${packages[*]}" ]]; then
	echo "Installing ${packages[*]} from conda-forge into .tools/."
	micromamba create -y -q -p "$python" --override-channels -c conda-forge "${packages[@]}" >/dev/null
	echo "${packages[*]}" >"$python/installed"
fi

# A copy keeps node_modules out of the checkout, where ./... would walk it.
apps=.tools/bench-apps
mkdir -p "$apps"
cp -R bench/apps/* "$apps"
(cd "$apps" && npm ci --prefer-offline --ignore-scripts --no-audit --no-fund --loglevel=error >/dev/null)

# Flags alone run the whole group. A section's name after them, such as libraries, runs only that.
case ${*: -1} in
apps | sites | libraries | order) ;;
*) set -- "$@" apps ;;
esac
PATH=$python/bin:$PATH exec scripts/with.sh gitea=1.25.5 \
	bin/bench -nearside bin/nearside -apps "$apps" -debian "$debian" "$@"
