#!/usr/bin/env bash
# test-kvrocks.sh [SERVER] runs the tests that need Kvrocks, alone and as a Cluster:
# forwarding, timed caching, and SCAN cursors that use all 64 bits. The server is a
# binary named kvrocks, or conda-forge's package with its version.
set -euo pipefail
cd "$(dirname "$0")/.."

server=${1:-kvrocks=2.14.0}
if [[ $server == */* ]]; then
	PATH=$(dirname "$(realpath "$server")"):$PATH
	server=kvrocks
fi
scripts/with.sh "$server" kvrocks --version
scripts/with.sh "$server" go test -count=1 -parallel 4 -tags kvrocks -run '^TestKvrocks' ./integration
echo "test-kvrocks: ok"
