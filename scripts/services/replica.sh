# shellcheck shell=bash
# A second database server. It and `mysql` replicate from each other, and only the one that the file
# $STACK/primary names takes writes, so they can swap roles any number of times.

replica_missing_packages() { :; }

replica_start() { mysql_start "$1"; }

replica_answers() { sql_on replica -e 'SELECT 1'; }

replica_url() { url_of replica; }

primary() { cat "$STACK/primary" 2>/dev/null || echo mysql; }

# peer_of SERVICE
peer_of() { if [[ $1 == mysql ]]; then echo replica; else echo mysql; fi; }

# On MySQL, the account `taskbell` may write in spite of plain `read_only`.
read_only_variable() { if [[ $FLAVOR == conda ]]; then echo super_read_only; else echo read_only; fi; }

# replication_options SERVICE: one to a line.
replication_options() {
  local id
  id=$(port "$1")
  printf '%s\n' "--server-id=$id" --log-bin=binlog --relay-log=relay --binlog-format=ROW \
    --binlog-row-image=MINIMAL --log-bin-trust-function-creators=1 --innodb-buffer-pool-size=1G
  if [[ $FLAVOR == conda ]]; then
    printf '%s\n' --gtid-mode=ON --enforce-gtid-consistency=ON --relay-log-recovery=ON
  else
    printf '%s\n' "--gtid-domain-id=$id" --binlog-annotate-row-events=OFF
  fi
  [[ $1 == "$(primary)" ]] || echo "--$(read_only_variable)=ON"
}

# Sets up replication in both directions, the first time that both servers are up.
link_replica() {
  local service source
  [[ ! -e $STACK/primary ]] || return 0
  for service in mysql replica; do
    source=$(port "$(peer_of "$service")")
    if [[ $FLAVOR == conda ]]; then
      echo "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = $source,
        SOURCE_USER = 'root', SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 86400,
        SOURCE_AUTO_POSITION = 1, SOURCE_SSL = $(has_tls && echo 1 || echo 0); START REPLICA"
    else
      echo "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = $source,
        MASTER_USER = 'root', MASTER_CONNECT_RETRY = 1,
        MASTER_USE_GTID = slave_pos, MASTER_SSL = $(has_tls && echo 1 || echo 0); START REPLICA"
    fi | sql_on "$service"
  done
  # Tests use this account because, unlike root, it cannot write while `read_only` is on.
  [[ $FLAVOR == conda ]] || sql_on mysql -e "CREATE USER taskbell@'%' IDENTIFIED BY 'taskbell';
    GRANT ALL ON *.* TO taskbell@'%' WITH GRANT OPTION;
    REVOKE SUPER, READ_ONLY ADMIN ON *.* FROM taskbell@'%'"
  catch_up replica
  echo mysql >"$STACK/primary"
}

# catch_up SERVICE: waits until it has applied all that its peer has written by now.
catch_up() {
  local position=gtid_binlog_pos wait=MASTER_GTID_WAIT
  [[ $FLAVOR != conda ]] || position=gtid_executed wait=WAIT_FOR_EXECUTED_GTID_SET
  position=$(value_on "$(peer_of "$1")" "SELECT @@GLOBAL.$position")
  [[ $(value_on "$1" "SELECT $wait('$position', 180)") == 0 ]] ||
    fail_with_log "$1 did not catch up in 180 seconds" "$STACK/$1/log"
}

# Swaps the primary and the replica without losing a write or closing a connection.
switch_over() {
  local old new
  old=$(primary)
  new=$(peer_of "$old")
  # Catch up once while the primary still takes writes, to shorten the time when neither does.
  catch_up "$new"
  sql_on "$old" -e "SET GLOBAL $(read_only_variable) = ON"
  catch_up "$new"
  echo "$new" >"$STACK/primary"
  sql_on "$new" -e 'SET GLOBAL read_only = OFF'
  url_of "$new"
}
