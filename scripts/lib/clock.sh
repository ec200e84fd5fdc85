# shellcheck shell=bash
# A fake wall clock for the database, through libfaketime, that can jump while the database runs.
# The file $STACK/clock holds its offset in seconds. The monotonic clock stays real.

has_clock() { [[ -f $STACK/clock ]]; }

create_clock() { echo +0 >"$STACK/clock"; }

# with_clock FILE COMMAND...: prints the command line that runs COMMAND on the fake clock, one word
# per line. FILE is $STACK/clock or a copy of it.
with_clock() {
  # The file is read without caching. Shared memory is off, because a killed server would leave it
  # behind.
  printf '%s\n' env "LD_PRELOAD=$(faketime_library)" "FAKETIME_TIMESTAMP_FILE=$1" \
    FAKETIME_CACHE_DURATION=0 FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME_FORCE_MONOTONIC_FIX=0 \
    FAKETIME_DISABLE_SHM=1 NO_FAKE_STAT=1 "${@:2}"
}

# step_clock SECONDS: returns once the running databases show the new time.
step_clock() {
  local offset service
  has_clock || fail "this stack was made without --clock"
  [[ $1 =~ ^[-+]?[1-9][0-9]{0,8}$ ]] || fail "'$1' is not a whole number of seconds, such as -3600"
  offset=$(($(<"$STACK/clock") + $1))
  # Rename the file into place, so that no server reads it half written.
  printf '%+d\n' "$offset" >"$STACK/clock.new"
  mv "$STACK/clock.new" "$STACK/clock"
  for service in postgres standby; do
    ! has_member "$service" || give_file "$service" clock <"$STACK/clock"
  done
  for service in mysql replica postgres standby; do
    ! running "$STACK/$service/pid" ||
      await "$service" "$STACK/$service/pid" "$STACK/$service/log" is_ahead_by "$service" "$offset"
  done
}

# is_ahead_by SERVICE SECONDS
is_ahead_by() {
  local before shown
  before=$(date +%s%6N)
  shown=$(microseconds_on "$1") && shown=$((shown - $2 * 1000000)) &&
    ((before <= shown && shown <= $(date +%s%6N)))
}

# microseconds_on SERVICE: prints the time on its clock.
microseconds_on() {
  case $1 in
    mysql | replica) value_on "$1" 'SELECT FLOOR(UNIX_TIMESTAMP(NOW(6)) * 1000000)' ;;
    *) postgres_value_on "$1" 'SELECT floor(extract(epoch FROM clock_timestamp()) * 1000000)' ;;
  esac
}
