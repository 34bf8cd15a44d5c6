#!/usr/bin/env bash
# test-servers.sh [SERVER...] runs the integration tests on each server: a binary,
# or a conda-forge package with its version. The default redis-server is Debian's 7.0.
# Kvrocks has no tracking, so it gets tests of its own: forwarding and timed caching.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/need.sh redis-server
(($# > 0)) || set -- redis-server=6.2.6 redis-server redis-server=8.8.0 valkey-server=9.1.0 kvrocks=2.14.0
failed=()
for server in "$@"; do
	if [[ $(basename "${server%=*}") == kvrocks ]]; then
		scripts/test-kvrocks.sh "$server" || failed+=("$server")
		continue
	fi
	binary=${server%=*} with=()
	[[ $server != *=* ]] || with=(scripts/with.sh "$server")
	[[ $binary != */* ]] || binary=$(realpath "$binary")
	${with[@]+"${with[@]}"} "$binary" --version
	NEARSIDE_TEST_SERVER=$binary ${with[@]+"${with[@]}"} go test -count=1 -parallel 4 ./integration ./proxy/internal/session ./proxy/internal/sim/model || failed+=("$server")
done
if ((${#failed[@]} > 0)); then
	echo "test-servers: failed on ${failed[*]}" >&2
	exit 1
fi
