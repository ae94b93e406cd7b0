# Source this (bash) for what scripts/setup.sh installed, and to keep build output outside the checkout.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/derivant
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}
export PATH=$cache/tools/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
if [ -x "$cache/rust/cargo/bin/cargo" ]; then
  export RUSTUP_HOME=$cache/rust/rustup PATH=$cache/rust/cargo/bin:$PATH
fi

# Archives of V8 and RocksDB, where they lie beside the checkout, save a download and a long build.
prebuilt=$(dirname "${BASH_SOURCE[0]}")/../../shared/prebuilt/env.sh
if [ -f "$prebuilt" ]; then source "$prebuilt"; fi

# Prints cargo's flags for the JavaScript engine: V8 if its archive can be had, and otherwise QuickJS.
# Set ENGINE to v8 or quickjs to choose.
engine() {
  local engine=${ENGINE:-} releases=https://github.com/denoland/rusty_v8/releases
  if [ -z "$engine" ]; then
    engine=v8
    if [ -z "${RUSTY_V8_ARCHIVE:-}${RUSTY_V8_MIRROR:-}" ] && [ ! -f "$cache/v8-reachable" ]; then
      if curl -sfI -m 5 -o /dev/null "$releases"; then touch "$cache/v8-reachable"; else engine=quickjs; fi
    fi
  fi
  echo "--no-default-features --features $engine"
}
