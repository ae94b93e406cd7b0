#!/usr/bin/env bash
# Installs Derivant outside the checkout, as a user would, and runs SQL, Python and TypeScript with it.
#   check-install.sh ARCHIVE            from an archive that `make dist` built
#   check-install.sh --git [FLAGS...]   from this repository's HEAD; FLAGS go to `cargo install`
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [ "${1:?usage: check-install.sh ARCHIVE | --git [FLAGS...]}" = --git ]; then
  # In a shared target folder, cargo would take another commit's build for this one's.
  unset CARGO_TARGET_DIR
  # `cargo install --git` does not read the repository's .cargo/config.toml.
  export CMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE:-$repository/.cargo/system-simde.cmake}
  (cd "$scratch" && cargo install --locked --git "file://$repository" --root "$scratch" "${@:2}" derivant)
  git -C "$repository" archive HEAD examples | tar -x -C "$scratch"
  export PATH=$scratch/bin:$PATH
else
  (cd "$(dirname "$1")" && sha256sum --check --quiet "$(basename "$1").sha256")
  tar -xzf "$1" --strip-components 1 -C "$scratch"
  export PATH=$scratch:$PATH
fi

cd "$scratch"
[[ $(command -v derivant) == "$scratch"/* ]]
derivant --version
for language in sql python typescript; do
  derivant init "new-$language" --language $language
  derivant test --source "new-$language/flow.yaml"
done
examples/demo/run.sh | tee report
[ "$(grep -cE '^[A-Z]{2} ' report)" = 7 ]
echo "ok: it runs in each language"
