# shellcheck shell=bash
# Starts, finds and stops background processes. A record file holds each one's id and start time.

say() { printf '%s\n' "$*" >&2; }

fail() {
  say "${0##*/}: $*"
  exit 1
}

# Prints a process's id and start time. The id alone can be reused after the process ends.
identity_of() {
  local stat fields
  { stat=$(<"/proc/$1/stat"); } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && echo "$1 ${fields[19]}"
}

# running RECORD
running() {
  local pid started
  [[ -s $1 ]] && read -r pid started <"$1" && [[ $(identity_of "$pid") == "$pid $started" ]]
}

# spawn RECORD LOG COMMAND...: runs the command in a new session, so that it outlives the terminal.
spawn() {
  local record=$1 log=$2
  shift 2
  rm -f "$record"
  (
    # Write the record before leaving our process group, so that an interrupt cannot orphan the
    # process.
    self=$BASHPID
    identity_of "$self" >"$record"
    exec setsid "$@"
  ) </dev/null >>"$log" 2>&1 &
  until [[ -s $record ]] || ! kill -0 $! 2>/dev/null; do sleep 0.02; done
}

# Whether a process group has a live thread. `kill -0` would count zombies, which may never be
# reaped in a container. Threads are checked because a killed process looks like a zombie while its
# threads still hold its ports.
group_lives() { grep -qsE "\) [^Z] [0-9]+ $1 " /proc/[0-9]*/task/*/stat; }

# children_of PID
children_of() { grep -lsE "\) . $1 " /proc/[0-9]*/stat | cut -d/ -f3; }

# end_group GROUP SIGNAL: signals a process group and waits for it to exit. Kills it after 30
# seconds.
end_group() {
  local deadline=$((SECONDS + 30))
  kill "-$2" -- "-$1" 2>/dev/null || return 0
  # A frozen process handles no signal.
  kill -CONT -- "-$1" 2>/dev/null || true
  while group_lives "$1"; do
    ((SECONDS < deadline)) || kill -KILL -- "-$1" 2>/dev/null || break
    sleep 0.1
  done
}

# signal_group RECORD SIGNAL
signal_group() {
  local pid
  running "$1" || return 0
  read -r pid _ <"$1"
  kill "-$2" -- "-$pid"
}

# is_frozen RECORD
is_frozen() {
  local pid
  read -r pid _ <"$1" && grep -qs ') T ' "/proc/$pid/stat"
}

# halt RECORD SIGNAL: stops the recorded process with its group, and removes the record.
halt() {
  local pid
  if running "$1"; then
    read -r pid _ <"$1"
    end_group "$pid" "$2"
  fi
  rm -f "$1"
}

# await NAME RECORD LOG PROBE...: waits until the probe succeeds, or fails and shows the log.
await() {
  local name=$1 record=$2 log=$3 deadline=$((SECONDS + 180)) problem
  shift 3
  while :; do
    running "$record" || { problem="exited while starting" && break; }
    "$@" &>/dev/null && return
    ((SECONDS < deadline)) || { problem="did not answer in 180 seconds" && break; }
    sleep 0.3
  done
  fail_with_log "$name $problem" "$log"
}

fail_with_log() { fail "$1. The end of $2:"$'\n'"$(tail -n 20 "$2")"; }
