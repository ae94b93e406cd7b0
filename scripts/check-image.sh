#!/usr/bin/env bash
# Runs the three-language demo in the image, on real Kafka, as a non-root user that can write only to its volumes.
#   docker build -t derivant . && scripts/check-image.sh derivant
# DOCKER names another engine (podman), and RUN_FLAGS adds to its `run`. A broker is started unless BROKERS names one.
set -euo pipefail
cd "$(dirname "$0")/.."
image=${1:?usage: check-image.sh IMAGE}
read -ra docker <<<"${DOCKER:-docker}"
read -ra flags <<<"${RUN_FLAGS:-}"
scratch=$(mktemp -d) id=image-check-$$-$RANDOM broker=''

finish() {
  [ $? = 0 ] || "${docker[@]}" logs "$id" || true
  "${docker[@]}" rm --force --volumes "$id" >/dev/null 2>&1 || true
  [ -z "$broker" ] || { kill "$broker" && wait "$broker"; } || true
  rm -rf "$scratch"
}
trap finish EXIT
# The first of two, as Kafka needs, below the range that the system hands out.
free_port() {
  local bind='import socket, sys; [socket.create_server(("127.0.0.1", int(sys.argv[1]) + it)) for it in (0, 1)]' port
  until port=$((20000 + RANDOM % 12000)) && python3 -c "$bind" "$port" 2>/dev/null; do :; done
  echo "$port"
}
eventually() {
  for _ in $(seq 120); do "$@" && return; sleep 1; done
  echo "error: gave up waiting for: $*" >&2 && exit 1
}
run() { "${docker[@]}" run "${flags[@]}" --read-only --cap-drop ALL --security-opt no-new-privileges "$@"; }
inside() { "${docker[@]}" exec -i "$id" "$@"; }

if run --rm --network none "$image" 2>"$scratch/said"; then exit 1; fi
grep -q 'docker run -v' "$scratch/said"
echo "ok: with no catalog it says what to do"

mkdir -m 755 "$scratch/class"
cat >"$scratch/class/flow.yaml" <<'CATALOG'
collections:
  check/numbers:
    key: [/n]
    schema: &number { type: object, required: [n], properties: { n: { type: integer } } }
  check/doubled:
    key: [/n]
    schema: *number
    derive:
      using:
        python:
          dependencies: { pydantic: ">=2" }
          module: |
            from check.doubled import Document, IDerivation

            class Derivation(IDerivation):
                async def double(self, read):
                    yield Document(n=read.doc.n * 2)
      transforms: [{ name: double, source: check/numbers, shuffle: { key: [/n] } }]
tests:
  check/doubles:
    - ingest: { collection: check/numbers, documents: [{ n: 21 }] }
    - verify: { collection: check/doubled, documents: [{ n: 42 }] }
CATALOG
run --rm --network none -v "$scratch/class:/pipeline:ro" "$image" test
echo "ok: a Python class runs with no network, on the image's packages"

if [ -z "${BROKERS:-}" ]; then
  BROKERS=127.0.0.1:$(free_port)
  scripts/kafka.sh "$scratch/kafka" "${BROKERS#*:}" >"$scratch/kafka.log" 2>&1 &
  broker=$!
  is_up() {
    kill -0 "$broker" || { cat "$scratch/kafka.log" >&2 && exit 1; }
    kcat -L -m 1 -b "$BROKERS" >/dev/null 2>&1
  }
  eventually is_up
fi
address=127.0.0.1:$(free_port)
# It is mounted writable: only its owner and mode keep the image's user out.
cp -R examples/demo "$scratch" && chmod -R a+rX,go-w "$scratch/demo"
# Topics get names of their own, since the broker may be shared.
sed -i -E "s#^  demo/([a-z-]*orders|revenue):\$#&\n    topic: $id.\1#" "$scratch/demo/flow.yaml"
run --detach --name "$id" --network host -v "$scratch/demo:/pipeline" -e DERIVANT_BROKERS="$BROKERS" \
  -e DERIVANT_NAMESPACE="$id" -e DERIVANT_LISTEN="$address" -e DEMO_DATABASE=/data/report.db "$image" run >/dev/null
eventually curl -fs -o /dev/null "http://$address/readyz"
inside derivant --version
inside sh -c '[ "$(id -u)" != 0 ] && [ ! -w /pipeline ] && grep -Eq "^[^ ]+ / [^ ]+ ro[, ]" /proc/mounts'
echo "ok: it is ready, as user $(inside id -u), with a read-only root and a catalog that it cannot write"

python3 examples/demo/orders.py 5000 >"$scratch/orders"
expected=$(python3 -c '
import json, sys
cents = {it["id"]: it["cents"] for it in map(json.loads, sys.stdin) if it["cents"] > 0 and not it.get("test")}
print((len(cents), sum(cents.values())))' <"$scratch/orders")
inside derivant ingest demo/orders <"$scratch/orders"
totals='import sqlite3
print(*sqlite3.connect("/data/report.db").execute("SELECT sum(orders), sum(cents) FROM revenue"))'
is_right() { [ "$(inside python3 -c "$totals" 2>/dev/null)" = "$expected" ]; }
eventually is_right
echo "ok: SQL, Python and TypeScript gave $expected, the right orders and cents"

"${docker[@]}" stop -t 30 "$id" >/dev/null
[ "$("${docker[@]}" inspect -f '{{.State.ExitCode}}' "$id")" = 0 ]
echo "ok: it stops cleanly on SIGTERM"
