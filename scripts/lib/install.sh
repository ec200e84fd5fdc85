# shellcheck shell=bash
# Installs missing packages from apt and conda-forge.

CACHE=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/taskbell

have() { command -v "$1" >/dev/null; }

from_conda() {
  [[ $FLAVOR == conda || ($1 == postgres && -n ${TASKBELL_STACK_POSTGRES:-}) ]] &&
    have "$1_conda_install"
}

# Rust needs a C compiler to link and to build SQLite.
install_compiler() { have cc || apt_install gcc libc6-dev; }

faketime_library() {
  local file
  for file in /usr/lib{,64,/*}/faketime/libfaketimeMT.so.1; do
    [[ ! -e $file ]] || { echo "$file" && return; }
  done
  return 1
}

# A test runs the commands of docs/guides/settlement.md.
install_guide_programs() { { have curl && have python3; } || apt_install curl python3; }

# Tests use libfaketime to give a worker or a database a wrong clock.
install_faketime() { faketime_library >/dev/null || apt_install libfaketime; }

# The console's tests need a browser. The functions below accept `browser`, `java`, `promtool` and
# `python` as if they were services.
browser_missing_packages() { have chromedriver || printf '%s\n' chromium chromium-driver; }

# For the Java client.
java_missing_packages() {
  have javac || echo default-jdk-headless
  have mvn || echo maven
}

# For the tests of the alert rules and the dashboard.
promtool_missing_packages() { have promtool || echo prometheus; }

# missing_packages SERVICE...: prints the apt packages to install, one per line.
missing_packages() {
  local service
  for service; do
    from_conda "$service" || "${service}_missing_packages"
  done
}

# prepare_install SERVICE...: makes sudo ask for its password now, before other output hides the
# prompt.
prepare_install() {
  local packages
  mapfile -t packages < <(missing_packages "$@")
  ((${#packages[@]} == 0)) || require_apt "${packages[@]}"
}

# install_missing SERVICE...
install_missing() {
  local service packages
  for service; do
    ! from_conda "$service" || "${service}_conda_install"
  done
  mapfile -t packages < <(missing_packages "$@")
  ((${#packages[@]} == 0)) || apt_install "${packages[@]}"
}

# require_apt PACKAGE...
require_apt() {
  have apt-get || fail "without apt-get, install the equivalents of these yourself: $*"
  ((EUID == 0)) || { have sudo && sudo -p "Password for %p, to install $*: " true; } ||
    fail "cannot use sudo here; as root, run: apt-get install $*"
}

apt_install() {
  local as_root=()
  require_apt "$@"
  ((EUID == 0)) || as_root=(sudo)
  say "Installing $*"
  "${as_root[@]}" bash "$SCRIPTS/lib/apt-install.sh" "$@" >&2 || fail "could not install $*"
}

# conda_install NAME SPEC...: installs into $CACHE/NAME, unless that is already done.
conda_install() {
  local prefix=$CACHE/$1
  shift
  [[ ! -e $prefix/.complete ]] || return 0
  have micromamba || fail "--conda needs micromamba on the PATH: https://mamba.readthedocs.io"
  say "Installing $* from conda-forge into $prefix"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$@" >&2 ||
    fail "could not install $*"
  touch "$prefix/.complete"
}

# npm_install NAME SOURCE: installs the packages of SOURCE/package-lock.json, and prints their
# folder, which is named after that file's digest.
npm_install() {
  local folder
  folder=$CACHE/$1-$(sha256sum <"$2/package-lock.json" | cut -c1-12)
  mkdir -p "$folder"
  (
    # Several tests may install at once.
    flock 9
    [[ ! -e $folder/.complete ]] || exit 0
    say "Installing the npm packages of $1 into $folder"
    cp "$2"/package{,-lock}.json "$folder"
    cd "$folder" && npm ci --ignore-scripts --no-audit --no-fund >&2 && touch .complete
  ) 9>"$folder/.lock" || fail "could not install the npm packages of $1"
  echo "$folder"
}
