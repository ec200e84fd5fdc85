# shellcheck shell=bash
# Installs each set of Python packages into its own virtual environment.

has_venv() { python3 -c 'import ensurepip' &>/dev/null; }

# For the Python client's tests. pip compiles mysqlclient, which needs the headers.
python_missing_packages() {
  has_venv || echo python3-venv
  have pkg-config || echo pkg-config
  pkg-config --exists libmariadb 2>/dev/null || pkg-config --exists mysqlclient 2>/dev/null ||
    echo libmariadb-dev
  [[ -f $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    echo python3-dev
}

# python_with NAME REQUIREMENTS: creates the environment if needed, and prints its bin folder.
python_with() {
  local prefix=$CACHE/python-$1
  if ! cmp -s "$2" "$prefix/requirements.txt"; then
    has_venv || apt_install python3-venv
    say "Installing ${2##*/} from PyPI into $prefix"
    { python3 -m venv --clear "$prefix" &&
      "$prefix/bin/pip" install --quiet --disable-pip-version-check -r "$2"; } >&2 ||
      fail "could not install $2"
    cp "$2" "$prefix/requirements.txt"
  fi
  echo "$prefix/bin"
}
