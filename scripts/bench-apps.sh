#!/usr/bin/env bash
# bench-apps.sh [FLAG...] [SECTION] runs real libraries on Redis, directly and through
# bin/nearside, and then measures what keeping order costs.
# The libraries from conda-forge and npm are installed under .tools/.
set -euo pipefail
cd "$(dirname "$0")/.."

for program in micromamba npm; do
	if ! command -v "$program" >/dev/null; then
		echo "Missing: $program, which fetches some of the libraries." >&2
		exit 1
	fi
done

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
cp bench/apps/* "$apps"
(cd "$apps" && npm ci --prefer-offline --ignore-scripts --no-audit --no-fund --loglevel=error >/dev/null)

# Flags alone run the whole group. A section's name after them, such as redis-cost, runs only that.
case ${*: -1} in
apps | redis-cost | order) ;;
*) set -- "$@" apps ;;
esac
PATH=$python/bin:$PATH exec bin/bench -nearside bin/nearside -apps "$apps" "$@"
