# shellcheck shell=bash
# Runs steps as background jobs, each in its own process group. A signal then interrupts our `wait`
# at once, and any processes that a step leaves behind can be killed with it.

declare -A steps=()

# begin NAME COMMAND...
begin() {
  set -m
  "${@:2}" </dev/null &
  steps[$1]=$!
  set +m
}

# finish NAME: waits for the step, and fails if it did.
finish() {
  wait "${steps[$1]}" || return
  end_group "${steps[$1]}" KILL
  unset "steps[$1]"
}

# on_exit FUNCTION: however the script ends, ends the unfinished steps and then calls the function.
on_exit() {
  # shellcheck disable=SC2064 # The function's name is meant to be filled in now.
  trap "trap '' INT TERM HUP PIPE; end_steps 2>/dev/null; $1" EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
}

end_steps() {
  local group
  for group in "${steps[@]}"; do end_group "$group" KILL; done
}
