#!/bin/bash
# Runs a command with a Docker engine at hand: the one that answers, or else a new one in a network namespace,
# which leaves this machine's networking alone. `with-engine.sh bash` gives a shell for running molecule step by step.
set -euo pipefail

export TESTBED_SUPPLIES=${XDG_CACHE_HOME:-$HOME/.cache}/lobes-test
"$(dirname "$0")/supplies.sh" "$TESTBED_SUPPLIES"

if docker version >/dev/null 2>&1; then
    exec "$@"
fi

scratch=$(mktemp -d)
namespace=lobes-test-$$
inside=(nsenter "--net=/run/netns/$namespace")
export DOCKER_HOST=unix://$scratch/docker.sock

ip netns add "$namespace"
ip -n "$namespace" link set lo up
# Its own mount namespace takes the engine's mounts away with it, and its own session spares it from Ctrl-C.
setsid "${inside[@]}" unshare --mount dockerd --host "$DOCKER_HOST" --pidfile "$scratch/pid" \
    --data-root "$scratch/data" --exec-root "$scratch/exec" >"$scratch/log" 2>&1 &
engine=$!

clean_up() {
    kill "$engine" 2>/dev/null && wait "$engine" || true
    ip netns delete "$namespace"
    rm -rf --one-file-system "$scratch"
}
trap clean_up EXIT

until docker version >/dev/null 2>&1; do
    kill -0 "$engine" 2>/dev/null || { echo "dockerd did not start:" >&2; cat "$scratch/log" >&2; exit 1; }
    sleep 0.5
done

"${inside[@]}" "$@"
