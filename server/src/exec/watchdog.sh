# Ends a worker's commands if the worker dies or stops renewing their leases.
# $1 is the worker's process id, and $2 is "timed" or "untimed". The script reads these lines:
#
#   watch TARGET LEFT GRACE   end TARGET in LEFT seconds, or when the input closes if that is sooner
#   release TARGET            leave it alone
#   end TARGET GRACE          end it now
#   forget TARGET             its timer has already expired
#
# A TARGET is "m" and an attempt tag, or "g" and a process group.
# GRACE is the time from TERM to KILL.
trap '' HUP INT TERM
owner=$1 mode=$2 targets=' '

# Adds the processes of $files to $ids, and to $new if they were not there.
add() {
  new=
  for file in $files; do
    id=${file#/proc/} id=${id%/*}
    case "$ids $owner " in *" $id "*) ;; *) ids="$ids $id" new="$new|$id" ;; esac
  done
}

# Adds to $ids the target's processes and their descendants. Fails if there was nothing to add.
collect() {
  before=$ids
  case $target in
    g*) ids=" -${target#g}" ;;
    m*)
      files=$(grep -ls "^Max file locks  *${target#m} " /proc/[0-9]*/limits)
      add
      while [ -n "$new" ]; do
        files=$(grep -lsE "^PPid:.(${new#|})\$" /proc/[0-9]*/status)
        add
      done
      ;;
  esac
  [ "$ids" != "$before" ]
}

end() {
  ids=
  sleep "$grace" &
  collect || return
  # Only one shell sends TERM, because a second TERM makes many programs skip their cleanup.
  [ "$mode" = untimed ] || kill -TERM $ids
  wait $!
  kill -KILL $ids
  while collect; do kill -KILL $ids; done
}

timer() {
  trap 'stopped=1' USR1
  sleep "$left" &
  if [ -z "$stopped" ] && wait $! && [ -z "$stopped" ]; then
    trap '' USR1
    end
  else
    kill -KILL $!
  fi
  wait
}

while read -r verb target left grace; do
  eval "timer=\$timer_$target"
  unset "timer_$target" "grace_$target"
  [ -z "$timer" ] || [ "$verb" = forget ] || kill -USR1 "$timer"
  case $targets in *" $target "*) targets="${targets%% $target *} ${targets#* $target }" ;; esac
  case $verb in
    watch)
      targets="$targets$target "
      eval "grace_$target=\$grace"
      if [ "$mode" = timed ]; then
        timer &
        eval "timer_$target=\$!"
      fi
      ;;
    end) grace=$left; end & ;;
  esac
  # Lets the shell forget the timers that have ended.
  jobs >/dev/null
done

endings=
for target in $targets; do
  eval "grace=\$grace_$target"
  end &
  endings="$endings $!"
done
[ -z "$endings" ] || wait $endings
kill -KILL 0
