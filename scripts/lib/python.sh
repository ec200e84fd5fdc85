# shellcheck shell=bash
# Installs each set of Python packages into its own virtual environment.

python_missing_packages() { python3 -c 'import ensurepip' &>/dev/null || echo python3-venv; }

# python_with NAME REQUIREMENTS: creates the environment if needed, and prints its bin folder.
python_with() {
  local prefix=$CACHE/python-$1
  if ! cmp -s "$2" "$prefix/requirements.txt"; then
    [[ -z $(python_missing_packages) ]] || apt_install python3-venv
    say "Installing ${2##*/} from PyPI into $prefix"
    { python3 -m venv --clear "$prefix" &&
      "$prefix/bin/pip" install --quiet --disable-pip-version-check -r "$2"; } >&2 ||
      fail "could not install $2"
    cp "$2" "$prefix/requirements.txt"
  fi
  echo "$prefix/bin"
}
