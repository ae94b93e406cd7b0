#!/usr/bin/env bash
# Checks the types of Python and TypeScript source. It needs `derivant`, `pyright` and `deno` on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
pyright
deno check --quiet backends bench

# Examples import generated interfaces, so each is checked in a copy, as its user's editor would see it.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R examples/. "$scratch"
for catalog in "$scratch"/*/flow.yaml; do
  cd "$(dirname "$catalog")"
  python=$(find . -name '*.py') typescript=$(find . -name '*.ts')
  [ -n "$python$typescript" ] || continue
  echo "examples/$(basename "$PWD")"
  derivant generate
  [ -z "$python" ] || pyright
  [ -z "$typescript" ] || deno check --quiet
done
