# shellcheck shell=bash
# Installing what is missing, from apt and from conda-forge.

CONDA_CACHE=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/taskbell

have() { command -v "$1" >/dev/null; }

# install_missing SERVICE...: also the C compiler, which the build needs.
install_missing() {
  local service packages=()
  have cc || packages+=(gcc libc6-dev)
  for service; do
    if [[ $FLAVOR == conda ]] && have "${service}_conda_install"; then
      "${service}_conda_install"
    else
      mapfile -t -O "${#packages[@]}" packages < <("${service}_missing_packages")
    fi
  done
  ((${#packages[@]} == 0)) || apt_install "${packages[@]}"
}

apt_install() {
  local as_root=()
  have apt-get || fail "without apt-get, install the equivalents of these yourself: $*"
  if ((EUID != 0)); then
    have sudo || fail "there is no sudo here; as root, run: apt-get install $*"
    as_root=(sudo)
  fi
  say "Installing $*"
  "${as_root[@]}" bash "$SCRIPTS/lib/apt-install.sh" "$@" >&2 || fail "could not install $*"
}

# conda_install NAME SPEC...: into $CONDA_CACHE/NAME, once.
conda_install() {
  local prefix=$CONDA_CACHE/$1
  shift
  [[ ! -e $prefix/.complete ]] || return 0
  have micromamba || fail "--conda needs micromamba on the PATH: https://mamba.readthedocs.io"
  say "Installing $* from conda-forge into $prefix"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$@" >&2
  touch "$prefix/.complete"
}
