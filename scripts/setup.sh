#!/usr/bin/env bash
# Installs whatever is missing: system packages with apt, and other tools under ~/.cache/derivant.
#   setup.sh [build] [kafka] [test] [lint] [bench] [optimize] [dist]      by default, build
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/env.sh
tools=$cache/tools
mkdir -p "$tools/bin"

has() { command -v "$1" >/dev/null; }
wanted() { [[ " $groups " == *" $1 "* ]]; }
fail() { echo "error: $*" >&2 && exit 1; }
groups=${*:-build}
for group in $groups; do
  case $group in
    build | kafka) ;;
    test | bench) groups+=" build kafka" ;;
    optimize) groups+=" bench build kafka" ;;
    lint | dist) groups+=" build" ;;
    *) fail "no such group: $group (choose from build, kafka, test, lint, bench, optimize, dist)" ;;
  esac
done

packages=()
# need PACKAGE [PROGRAM]: the program, wherever it came from, does instead of the Debian package.
need() {
  if [ -n "${2:-}" ] && has "$2"; then return; fi
  if has dpkg-query; then
    [[ $(dpkg-query -W -f '${Status}' "$1" 2>/dev/null) == *" installed" ]] || packages+=("$1")
  elif [ -n "${2:-}" ]; then
    packages+=("$2")
  fi
}

if wanted build; then
  need g++ c++
  need cmake cmake
  need pkg-config pkg-config
  need curl curl
  need python3 python3
  for library in ca-certificates libclang-dev libsasl2-dev libssl-dev zlib1g-dev; do need $library; done
fi
if wanted kafka; then
  need default-jdk-headless javac
  need maven mvn
  need openssl openssl
  need kcat kcat
fi
if wanted test || wanted bench; then
  need postgresql initdb
  need chromium chromium
fi
# PgBouncer's libraries, by the names that stay the same from one Debian release to the next.
if wanted test; then need libevent-dev && need libc-ares-dev; fi
# With no realm set up, neither of the Kerberos servers stays running.
if wanted test; then
  for package in krb5-admin-server krb5-kdc krb5-user libsasl2-modules-gssapi-mit; do need $package; done
fi
if wanted bench; then need iproute2 ss; fi
if wanted test || wanted lint || wanted bench; then
  python3 -c 'import ensurepip' 2>/dev/null || need python3-venv
  need npm npm
fi
if wanted dist; then python3 -c 'import ensurepip' 2>/dev/null || need python3-venv; fi

if [ ${#packages[@]} -gt 0 ]; then
  has apt-get || fail "install these programs, then try again: ${packages[*]}." \
    "A build also needs libclang and the headers of OpenSSL, Cyrus SASL and zlib (brew install llvm openssl)."
  echo "Installing ${packages[*]}" >&2
  as_root=(env DEBIAN_FRONTEND=noninteractive)
  if [ "$(id -u)" != 0 ]; then
    has sudo || fail "as root, run: apt-get install ${packages[*]}"
    as_root=(sudo "${as_root[@]}")
  fi
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" apt-get install -qq -y --no-install-recommends "${packages[@]}" >&2
fi

if wanted build; then
  rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  found=$(rustc --version 2>/dev/null | cut -d' ' -f2 || true)
  if ! printf '%s\n' "$rust" "$found" | sort -CV; then
    echo "Installing Rust $rust in $cache/rust" >&2
    curl -sSf --proto =https https://sh.rustup.rs |
      RUSTUP_HOME=$cache/rust/rustup CARGO_HOME=$cache/rust/cargo RUSTUP_INIT_SKIP_PATH_CHECK=yes \
        sh -s -- -y -q --no-modify-path --profile minimal --default-toolchain "$rust" >&2 ||
      fail "cannot install Rust; install $rust or later (https://rustup.rs), then try again"
    source scripts/env.sh
  fi
fi

# from_pypi NAME VERSION and from_npm NAME VERSION put the program NAME on the PATH of scripts/env.sh.
from_pypi() {
  local home=$tools/$1-$2
  if [ ! -x "$home/bin/$1" ]; then
    python3 -m venv "$home"
    "$home/bin/pip" --disable-pip-version-check install -q "$1==$2"
  fi
  ln -sf "$home/bin/$1" "$tools/bin/"
}
from_npm() {
  local home=$tools/$1-$2
  [ -x "$home/node_modules/.bin/$1" ] || npm install --silent --no-audit --no-fund --prefix "$home" "$1@$2"
  ln -sf "$home/node_modules/.bin/$1" "$tools/bin/"
}
# from_conda PACKAGE VERSION PROGRAM [MORE...] does the same from conda-forge. With no client for it, only the tests that need
# PROGRAM fail.
from_conda() {
  local home=$tools/$1-$2 client
  if [ ! -x "$home/bin/$3" ]; then
    if ! client=$(command -v micromamba || command -v mamba || command -v conda); then
      has "$3" || echo "warning: some checks need $3: install it, or install micromamba and run this again" >&2
      return
    fi
    "$client" create -q -y -p "$home" --override-channels -c conda-forge "$1=$2" "${@:4}" >&2
  fi
  ln -sf "$home/bin/$3" "$tools/bin/"
}
# unpack PROGRAM PACKAGE... takes a program from the first of these Debian packages that exists. Installing the package
# would start a server.
unpack() (
  program=$1 && shift
  has apt-get || { echo "warning: some checks need $program: install it" >&2 && return; }
  mkdir -p "$tools/$program/lists/partial" && cd "$tools/$program"
  apt=(apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update >&2
  for package in "$@"; do
    if "${apt[@]}" download "$package" 2>/dev/null; then break; fi
  done
  dpkg-deb -x ./*.deb . && mv usr/*bin/"$program" "$tools/bin/" && rm -r "${tools:?}/$program"
)

if wanted kafka; then scripts/kafka.sh --classpath >/dev/null; fi
if wanted test || wanted bench; then scripts/debezium.sh --fetch; fi
if wanted test; then
  from_npm playwright-core 1.64.1
  # For the modules of tests to import. The first version of ua-parser-js is CommonJS.
  imported=(ua-parser-js@2.0.11 ua-parser-js-1@npm:ua-parser-js@1.0.41 zod@4.6.7)
  if [ "$(cat "$tools/packages/installed" 2>/dev/null)" != "${imported[*]}" ]; then
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$tools/packages" "${imported[@]}"
    echo "${imported[*]}" >"$tools/packages/installed"
  fi
fi
if wanted test || wanted lint || wanted bench; then from_pypi uv 0.14.0; fi
if wanted test || wanted lint; then
  from_npm deno 2.9.6
  from_npm pyright 1.1.414
fi
if wanted test; then
  from_conda etcd 3.4.16 etcd
  from_conda kubernetes-client 1.34.3 kubectl
  from_conda kubernetes-helm 4.2.0 helm
  from_conda kubernetes-server 1.34.3 kube-apiserver
  from_conda seaweedfs 4.18 weed
  has promtool || unpack promtool promtool prometheus
  has pgbouncer || unpack pgbouncer pgbouncer
fi
if wanted lint; then
  from_conda actionlint 1.7.12 actionlint
  from_pypi ruff 0.17.8
  { cargo clippy --version && cargo fmt --version; } >/dev/null 2>&1 || rustup component add clippy rustfmt
fi
if wanted optimize; then
  llvm=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
  from_conda clang "$llvm" clang-"$llvm" llvm-tools="$llvm"
fi
if wanted dist; then
  from_pypi auditwheel 6.8.2
  from_pypi patchelf 0.19.3.0
  from_pypi wheel 0.48.0
fi
