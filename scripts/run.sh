#!/usr/bin/env bash
# Runs bin/nearside until Ctrl-C, in front of $UPSTREAM or else a throwaway Redis.
# $PORT is where it listens.
set -euo pipefail
cd "$(dirname "$0")/.."

port=${PORT:-6380}
work=$(mktemp -d /tmp/nearside.XXXXXX) # short, as the path of a socket has to be
pids=()
clean_up() {
	for pid in ${pids[@]+"${pids[@]}"}; do
		kill "$pid" 2>/dev/null || true
		wait "$pid" || true
	done
	rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 0' INT TERM

# await_log FILE TEXT waits for the newest process to log that it is ready.
await_log() {
	until grep -qsi "$2" "$1"; do
		if ! kill -0 "${pids[0]}" 2>/dev/null; then
			cat "$1" >&2
			exit 1
		fi
		sleep 0.05
	done
}

if [[ -z ${UPSTREAM:-} ]]; then
	scripts/need.sh redis-server
	UPSTREAM=unix://$work/redis.sock
	redis-server --port 0 --unixsocket "$work/redis.sock" --dir "$work" --save '' >"$work/redis.log" 2>&1 &
	pids=("$!")
	await_log "$work/redis.log" 'ready to accept'
	echo "Started a throwaway Redis. To go around the proxy: redis-cli -s $work/redis.sock"
fi

bin/nearside --listen "127.0.0.1:$port" --upstream "$UPSTREAM" 2> >(trap '' INT && tee "$work/nearside.log" >&2) &
pids=("$!" ${pids[@]+"${pids[@]}"})
await_log "$work/nearside.log" 'ready for clients' 2>/dev/null || exit
cat <<TEXT

Nearside is on 127.0.0.1:$port. In another terminal:

  redis-cli -p $port SET greeting hello
  redis-cli -p $port -r 3 GET greeting
  redis-cli -p $port NEARSIDE INFO | grep -E '^(hits|misses)'

Ctrl-C stops it and cleans up.
TEXT
wait "${pids[0]}"
