# shellcheck shell=bash
# For scripts that run Taskbell's programs in a temporary folder, $SCRATCH, with a stack inside.

# begin_scratch NAME: however the script ends, the programs are stopped and the folder is removed.
begin_scratch() {
  SCRATCH=$(realpath "$(mktemp -d -t "taskbell-$1.XXXXXX")")
  STACK=$SCRATCH/stack
  on_exit end_scratch
}

end_scratch() {
  stop_programs KILL
  ! stack_exists || destroy_stack
  rm -rf "$SCRATCH"
}

# start_sample SERVICE...: starts the services, and creates the database `shop` and its
# configuration.
start_sample() {
  install_missing "$@"
  create_stack "$@"
  begin services start_services "$@"
  finish services
  create_sample
}

# start NAME TEXT COMMAND...: returns once the program has printed the text.
start() {
  rm -f "$SCRATCH/$1.log"
  spawn "$SCRATCH/$1.pid" "$SCRATCH/$1.log" "${@:3}"
  disown
  until_true "$1" grep -F "$2" "$SCRATCH/$1.log"
}

# until_true NAME PROBE...: waits for the probe. Fails with NAME's log if NAME exits or time runs
# out.
until_true() { await "$1" "$SCRATCH/$1.pid" "$SCRATCH/$1.log" "${@:2}"; }

# stop_programs SIGNAL
stop_programs() {
  local record
  for record in "$SCRATCH"/*.pid; do halt "$record" "$1"; done
}
