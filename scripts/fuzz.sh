#!/usr/bin/env bash
# Fuzzes each target for some seconds, on stable Rust. `cargo fuzz` works on fuzz/ too, and adds a sanitizer.
#   fuzz.sh [SECONDS [TARGET...]]       an input that fails is saved in fuzz/artifacts
set -euo pipefail
source "$(dirname "$0")/env.sh"
cd "$(dirname "$0")/../fuzz"
seconds=${1:-30} targets=${*:2} host=$(rustc --print host-tuple) failed=''
coverage='-C passes=sancov-module -C llvm-args=-sanitizer-coverage-level=4'
for option in inline-8bit-counters pc-table trace-compares; do
  coverage+=" -C llvm-args=-sanitizer-coverage-$option"
done
# Naming the target keeps these flags from build scripts.
RUSTFLAGS=$coverage cargo build --target "$host" --target-dir "$cache/fuzz"
for target in ${targets:-$(basename -s .rs fuzz_targets/*.rs)}; do
  mkdir -p "corpus/$target" "artifacts/$target"
  if [ -d "seeds/$target" ]; then cp "seeds/$target"/* "corpus/$target"; fi
  echo "Fuzzing $target" >&2
  "$cache/fuzz/$host/debug/$target" -max_total_time="$seconds" -timeout=20 -verbosity=0 -print_funcs=0 \
    -print_final_stats=1 -artifact_prefix="artifacts/$target/" "corpus/$target" || failed+=" $target"
done
[ -z "$failed" ] || { echo "error: failed:$failed" >&2 && exit 1; }
