# shellcheck shell=bash
# PostgreSQL and PgBouncer refuse to run as root, so root runs them as `nobody`. That user may be
# unable to enter the stack's folder. The files of such a service are therefore in
# $STACK/NAME/files, which for root is a link to a folder in /var/tmp.

UNPRIVILEGED=()
((EUID != 0)) ||
  UNPRIVILEGED=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups --reset-env)

# files_of SERVICE: prints the real path of its folder, which is created if it is missing.
files_of() {
  local files=$STACK/$1/files
  if [[ ! -d $files ]] && ((EUID == 0)); then
    ln -sfn "$(mktemp -d "/var/tmp/taskbell-$1.XXXXXX")" "$files"
    chown nobody "$files/"
  elif [[ ! -d $files ]]; then
    mkdir -m 700 "$files"
  fi
  realpath "$files"
}

# give_file SERVICE NAME: replaces a file of the service with the standard input, atomically.
give_file() {
  local files
  files=$(files_of "$1")
  "${UNPRIVILEGED[@]}" install -m 600 /dev/null "$files/$2.new"
  "${UNPRIVILEGED[@]}" tee "$files/$2.new" >/dev/null
  mv "$files/$2.new" "$files/$2"
}

# give_certificates SERVICE
give_certificates() {
  local file
  for file in ca.pem server.pem server.key; do give_file "$1" "$file" <"$STACK/tls/$file"; done
}

# remove_files SERVICE
remove_files() { [[ ! -d $STACK/$1/files ]] || rm -rf "$(files_of "$1")"; }
