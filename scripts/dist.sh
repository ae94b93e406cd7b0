#!/usr/bin/env bash
# Packs the release build in CARGO_TARGET_DIR as dist/derivant-VERSION-TARGET.tar.gz, with a checksum. See `make dist`.
set -euo pipefail
cd "$(dirname "$0")/.."
built=$CARGO_TARGET_DIR/release
name=derivant-$("$built/derivant" --version | cut -d' ' -f2)-$(rustc --print host-tuple)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

install -D --strip -t "$stage/$name" "$built"/derivant{,-python}
git ls-files -z LICENSE README.md docs examples helm | xargs -0 cp --parents -t "$stage/$name"
mkdir -p dist && cd dist
tar -czf "$name.tar.gz" --owner=0 --group=0 --sort=name -C "$stage" "$name"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
echo "dist/$name.tar.gz"
