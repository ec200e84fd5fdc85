# shellcheck shell=bash
# Loopback ports. Each is kept in a file, so a restarted service comes back at the same URL.

listening() {
  grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [0-9A-F:]+ 0A " /proc/net/tcp /proc/net/tcp6
}

# port NAME
port() { cat "$STACK/ports/$1"; }

# reserve_port NAME: picks a free port below 32768, where Linux's ephemeral ports begin.
reserve_port() {
  local candidate
  until [[ -s $STACK/ports/$1 ]]; do
    candidate=$((20000 + RANDOM % 12000))
    listening "$candidate" || grep -qsx "$candidate" "$STACK"/ports/* ||
      echo "$candidate" >"$STACK/ports/$1"
  done
}

# require_free NAME: fails if the port is in use, since another program could answer our probe.
require_free() {
  ! listening "$(port "$1")" ||
    fail "another program took $1's port $(port "$1"); 'scripts/stack down', then 'up', picks new ports"
}

# replies NAME REQUEST PREFIX: whether the reply to REQUEST (with \x escapes) starts with PREFIX.
replies() (
  exec 3<>"/dev/tcp/127.0.0.1/$(port "$1")" &&
    printf %b "$2" >&3 &&
    read -r -t 5 -N "${#3}" reply <&3 &&
    [[ $reply == "$3" ]]
)
