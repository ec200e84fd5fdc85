# shellcheck shell=bash
# Loopback ports. Each is kept in a file, so a restarted service comes back at the same URL.

listening() {
  grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [0-9A-F:]+ 0A " /proc/net/tcp /proc/net/tcp6
}

# port NAME
port() { cat "$STACK/ports/$1"; }

# reserve_port NAME: below 32768, where Linux starts handing out ports to outgoing connections.
reserve_port() {
  local candidate
  until [[ -s $STACK/ports/$1 ]]; do
    candidate=$((20000 + RANDOM % 12000))
    listening "$candidate" || grep -qsx "$candidate" "$STACK"/ports/* ||
      echo "$candidate" >"$STACK/ports/$1"
  done
}

# require_free NAME: otherwise a stranger's answer would pass for ours.
require_free() {
  ! listening "$(port "$1")" ||
    fail "another program took $1's port $(port "$1"); 'scripts/stack down', then 'up', picks new ports"
}

# replies NAME REQUEST PREFIX: whether the reply to the request (with \x escapes) starts so.
replies() (
  exec 3<>"/dev/tcp/127.0.0.1/$(port "$1")" &&
    printf %b "$2" >&3 &&
    read -r -t 5 -N "${#3}" reply <&3 &&
    [[ $reply == "$3" ]]
)
