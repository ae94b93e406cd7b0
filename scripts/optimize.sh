#!/usr/bin/env bash
# Builds the two programs with profile-guided and link-time optimization, into CARGO_TARGET_DIR/optimized/bin.
# A first build counts what its code does in the benchmarks, and a second is compiled for those counts. Both take in
# the C libraries, so they need the clang of rustc's own LLVM. See `make optimize`.
#   optimize.sh [instrument] [train] [build]      by default, all three in turn
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/env.sh
home=$CARGO_TARGET_DIR/optimized
version=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
llvm=$(dirname "$(realpath "$(command -v "clang-$version")")")
host=$(rustc --print host-tuple)
mkdir -p "$home"

# It takes headers and libraries from the system and not from conda, and links with rustc's lld, which reads bitcode.
cat >"$home/clang" <<WRAPPER
#!/bin/sh
exec "$llvm/clang" --no-default-config --target=$host --sysroot=/ -Qunused-arguments \\
  -B"$(rustc --print sysroot)/lib/rustlib/$host/bin/gcc-ld" -fuse-ld=lld "\$@"
WRAPPER
chmod +x "$home/clang"

# compile FOLDER RUSTFLAGS CFLAGS. With --target, build scripts and macros get none of the flags.
compile() {
  CC=$home/clang AR=$llvm/llvm-ar RUSTFLAGS=$2 CFLAGS=$3 \
    cargo build --release --locked $(engine) --target "$host" --target-dir "$home/cargo" -p derivant
  install -D -t "$home/$1" "$home/cargo/$host"/release/derivant{,-python}
}

instrument() {
  local options=(-runtime-counter-relocation -disable-vp)
  compile counting "-Cprofile-generate ${options[*]/#/-Cllvm-args=}" "-fprofile-generate ${options[*]/#/-mllvm }"
}

train() {
  cargo build --release --locked $(engine) -p derivant -p derivant-bench-data
  rm -rf "$home/counts"
  local path=$home/counting:$CARGO_TARGET_DIR/release:$PATH
  # The programs run no exit handlers, so with %c they write their counts as they go. That needs the two options above.
  run() { PATH=$path LLVM_PROFILE_FILE=$home/counts/%c%m.profraw bench/run.sh "$@"; }
  run throughput --answers-only --events 200000 --engines sql typescript
  run throughput --answers-only --events 100000 --engines python
  run nexmark --views-only --events 200000
  run interfaces --events 20000
  run capture --rows 100000 --changes 50000 --skip debezium latency
}

build() {
  # Cargo goes by the flags, so other counts must have another name.
  "$llvm/llvm-profdata" merge -o "$home/merged" "$home/counts"
  local profile
  profile=$home/$(sha256sum "$home/merged" | cut -c-12).profdata
  mv "$home/merged" "$profile"
  # Without -pgso=false, code that the benchmarks never ran would be compiled for size.
  local options=(-disable-vp -pgso=false)
  local linking="-Clinker-plugin-lto -Clinker=$home/clang -Clink-arg=-Wl,-mllvm,-pgso=false"
  compile bin "-Cprofile-use=$profile ${options[*]/#/-Cllvm-args=} $linking" \
    "-fprofile-use=$profile -flto=thin -Wno-backend-plugin ${options[*]/#/-mllvm }"
  echo "$home/bin"
}

for stage in ${*:-instrument train build}; do
  case $stage in
    instrument | train | build) "$stage" ;;
    *) echo "error: no such stage: $stage" >&2 && exit 1 ;;
  esac
done
