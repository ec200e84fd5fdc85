#!/usr/bin/env bash
# Builds `river` or `graphile` of bench/peers in the cache, and prints its command, a word a line.
# shellcheck source-path=SCRIPTDIR/..
set -euo pipefail

SCRIPTS=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
source "$SCRIPTS/lib/stack.sh"
SOURCE=$SCRIPTS/../bench/peers/$1

river() {
  have cargo || fail "River needs cargo on the PATH; install Rust, or pass --no-peers"
  install_compiler
  cargo build --quiet --release --locked --manifest-path "$SOURCE/Cargo.toml" \
    --target-dir "$CACHE/river" >&2
  echo "$CACHE/river/release/river-peer"
}

has_recent_node() { have node && have npm && [[ $(node -p 'parseInt(process.versions.node)') -ge 24 ]]; }

graphile() {
  local packages
  if ! has_recent_node; then
    have micromamba || fail "Graphile Worker needs Node.js 24 or micromamba; or pass --peers river"
    conda_install node-24 'nodejs=24.*'
    PATH=$CACHE/node-24/bin:$PATH
  fi
  packages=$(npm_install graphile-worker "$SOURCE")
  # Node.js looks for packages beside the program.
  cp "$SOURCE/main.mjs" "$packages"
  command -v node
  echo "$packages/main.mjs"
}

"$1"
