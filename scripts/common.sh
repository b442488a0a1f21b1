# Sourced by every script: strict mode, the checkout as working directory, and shared names.
# shellcheck shell=bash disable=SC2034
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

module=github.com/ringfab/ringfab
public_packages=(cm fabric job mr msg netconn op promstats ring rma rpc)
unoptimised='-gcflags=all=-N -l -dwarf=false' # quicker, for what only has to compile
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ringfab

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Sets $scratch to a folder that is removed when the script ends.
make_scratch() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
}

# conda_install PREFIX NAME=VERSION
conda_install() {
  command -v micromamba >/dev/null || die "$2 comes from conda-forge: install micromamba first"
  micromamba create -q -y -p "$1" --override-channels -c conda-forge "$2" >&2
}
