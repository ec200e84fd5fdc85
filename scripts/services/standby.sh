# shellcheck shell=bash
# A second PostgreSQL server. Of it and `postgres`, the one that $STACK/postgres/primary names takes
# writes and the other streams from it, so they can swap roles any number of times.

standby_missing_packages() { :; }

standby_start() { postgres_start "$1"; }

standby_signal() { postgres_signal "$@"; }

standby_stop() { postgres_stop "$@"; }

standby_destroy() { postgres_destroy "$@"; }

standby_answers() { postgres_value_on standby 'SELECT 1'; }

standby_url() { postgres_url_of standby; }

postgres_primary() { cat "$STACK/postgres/primary" 2>/dev/null || echo postgres; }

# postgres_peer_of SERVICE
postgres_peer_of() { if [[ $1 == postgres ]]; then echo standby; else echo postgres; fi; }

# configure_postgres SERVICE SETTING VALUE
configure_postgres() {
  psql_on "$1" --quiet -c "ALTER SYSTEM SET $2 = '$3'" -c 'SELECT pg_reload_conf()' >/dev/null
}

# copy_primary FOLDER: creates a standby's data.
copy_primary() {
  local options=(--checkpoint=fast)
  [[ -z ${TASKBELL_STACK_THROWAWAY:-} ]] || options+=(--no-sync)
  configure_postgres "$(postgres_primary)" wal_keep_size 1GB &&
    "${UNPRIVILEGED[@]}" "$(postgres_programs)/pg_basebackup" --pgdata="$1" \
      --dbname="$(postgres_url_of "$(postgres_primary)")" "${options[@]}" &&
    "${UNPRIVILEGED[@]}" touch "$1/standby.signal"
}

# await_standby CONDITION: waits until its row in the primary's pg_stat_replication meets it.
await_standby() {
  local standby
  standby=$(postgres_peer_of "$(postgres_primary)")
  await "$standby" "$STACK/$standby/pid" "$STACK/$standby/log" standby_meets "$1"
}

standby_meets() {
  [[ $(postgres_value_on "$(postgres_primary)" "SELECT $1 FROM pg_stat_replication") == t ]]
}

# Waits until the standby has applied all that the primary has written by now.
standby_catch_up() {
  local position
  position=$(postgres_value_on "$(postgres_primary)" 'SELECT pg_current_wal_flush_lsn()')
  await_standby "state = 'streaming' AND replay_lsn >= '$position'"
}

promote_standby() {
  local new
  new=$(postgres_peer_of "$(postgres_primary)")
  [[ $(postgres_value_on "$new" 'SELECT pg_promote(true, 180)') == t ]] ||
    fail_with_log "$new was not promoted in 180 seconds" "$STACK/$new/log"
  echo "$new" >"$STACK/postgres/primary"
  ! has_member pgbouncer || pgbouncer_follow_primary
}

# Swaps the roles without losing a write. A primary must restart to become a standby, so its
# connections close.
postgres_switch_over() {
  local old
  old=$(postgres_primary)
  standby_catch_up
  # A server that shuts down cleanly first sends the rest of its log.
  stop_service "$old" TERM
  promote_standby
  "${UNPRIVILEGED[@]}" touch "$(files_of "$old")/data/standby.signal"
  (start_service "$old")
  postgres_url_of "$(postgres_primary)"
}

# Kills the primary and promotes the standby. Replication is made synchronous first, so only commits
# that no client saw succeed can be lost. The old primary's data may then differ, so it is deleted,
# and `start` copies the new primary's.
postgres_fail_over() {
  local old
  old=$(postgres_primary)
  configure_postgres "$old" synchronous_standby_names '*'
  await_standby "sync_state = 'sync'"
  # Commits wait for the standby only after the checkpointer has read the setting.
  postgres_value_on "$old" CHECKPOINT
  standby_catch_up
  stop_service "$old" KILL
  promote_standby
  rm -rf "$(files_of "$old")/data"
  postgres_url_of "$(postgres_primary)"
}
