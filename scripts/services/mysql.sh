# shellcheck shell=bash
# MariaDB from the system, or MySQL 8.4 from conda-forge.

mysql_missing_packages() {
  { have mariadbd && have mariadb-install-db && have mariadb; } || echo mariadb-server
}

mysql_conda_install() { conda_install mysql-8.4 'mysql-server=8.4.*' 'mysql-client=8.4.*'; }

# mysql_start FOLDER: starts `mysql` or `replica`, whichever the folder is named after.
mysql_start() {
  local dir=$1 name=${1##*/} server=(mariadbd --no-defaults)
  [[ $FLAVOR != conda ]] || server=("$CACHE/mysql-8.4/bin/mysqld" --no-defaults --mysqlx=OFF)
  ! has_tls || server+=(--require-secure-transport=ON --ssl-ca="$STACK/tls/ca.pem"
    --ssl-cert="$STACK/tls/server.pem" --ssl-key="$STACK/tls/server.key")
  if [[ -n ${TASKBELL_STACK_THROWAWAY:-} ]]; then
    # A killed server still loses nothing; only a power cut would.
    server+=(--innodb-flush-log-at-trx-commit=2 --innodb-doublewrite=0 --sync-binlog=0
      --performance-schema=OFF)
    [[ $FLAVOR == conda ]] || server+=(--debug-no-sync)
  fi
  ! has_member replica || mapfile -t -O "${#server[@]}" server < <(replication_options "$name")
  ! has_clock || mapfile -t server < <(with_clock "$STACK/clock" "${server[@]}")
  # A starting server deletes the temporary tables it finds, even those of another server.
  export TMPDIR=$dir/tmp
  mkdir -p "$TMPDIR"

  if [[ ! -d $dir/data ]]; then
    rm -rf "$dir/new"
    mysql_initialize "$dir/new" >>"$dir/log" 2>&1 ||
      fail_with_log "$name could not create its data folder" "$dir/log"
    mv "$dir/new" "$dir/data"
  fi
  # After a kill, MySQL would mistake any process that reuses the old id for the socket's owner.
  rm -f "$dir/data/mysql.sock.lock"
  # The socket is relative to the data folder, because its path may have only 107 bytes.
  spawn "$dir/pid" "$dir/log" "${server[@]}" --user="$(id -un)" --datadir="$dir/data" \
    --bind-address=127.0.0.1 --port="$(port "$name")" --socket=mysql.sock \
    --max-connections=1000 --secure-file-priv="$TMPDIR"
}

mysql_initialize() {
  if [[ $FLAVOR == conda ]]; then
    # Tests get an account that the probe does not use, so that its first login does the full
    # password exchange.
    cat >account.sql <<'SQL'
CREATE USER taskbell@'%' IDENTIFIED BY 'taskbell';
GRANT ALL ON *.* TO taskbell@'%' WITH GRANT OPTION;
SQL
    "$CACHE/mysql-8.4/bin/mysqld" --no-defaults --user="$(id -un)" --initialize-insecure \
      --datadir="$1" --init-file="$PWD/account.sql"
  else
    # No --user: it would chown the folder, and split its path at spaces.
    mariadb-install-db --no-defaults --datadir="$1" --skip-test-db \
      --auth-root-authentication-method=normal
  fi
}

# sql_on SERVICE [client arguments]
sql_on() {
  local client=mariadb name=$1
  shift
  [[ $FLAVOR != conda ]] || client=$CACHE/mysql-8.4/bin/mysql
  ! has_tls || set -- --ssl-ca="$STACK/tls/ca.pem" "$@"
  MYSQL_PWD='' "$client" --no-defaults --protocol=tcp --host=127.0.0.1 --port="$(port "$name")" \
    --user=root --connect-timeout=5 "$@"
}

# value_on SERVICE QUERY
value_on() { sql_on "$1" --batch --raw --skip-column-names -e "$2"; }

# mysql_sql [client arguments]
mysql_sql() { sql_on "$(primary)" "$@"; }

mysql_answers() { sql_on mysql -e 'SELECT 1'; }

# url_of SERVICE
url_of() {
  local account=root
  if [[ $FLAVOR == conda ]] || has_member replica; then account=taskbell:taskbell; fi
  echo "mysql://$account@127.0.0.1:$(port "$1")"
}

mysql_url() { url_of mysql; }
