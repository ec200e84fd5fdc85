# shellcheck shell=bash
# PgBouncer in transaction mode, for every database and role of the stack's primary PostgreSQL. If
# the stack has none, it serves the server in $TASKBELL_TEST_POSTGRES_URL.

pgbouncer_missing_packages() { have pgbouncer || echo pgbouncer; }

# Sets `account`, `user`, `password`, `host` and `server_port` from the server's URL.
read_pgbouncer_server() {
  local url pattern='^postgres(ql)?://(([^:@/]+)(:([^@/]*))?)@([^:/?]+)(:([0-9]+))?([/?]|$)'
  if has_member postgres; then
    url=$(postgres_url_of "$(postgres_primary)")
  else
    [[ -s $STACK/pgbouncer/server ]] ||
      (umask 077 && echo "${TASKBELL_TEST_POSTGRES_URL:-}" >"$STACK/pgbouncer/server")
    url=$(<"$STACK/pgbouncer/server")
  fi
  [[ $url =~ $pattern ]] ||
    fail "pgbouncer needs the service postgres, or TASKBELL_TEST_POSTGRES_URL with a user and a host"
  account=${BASH_REMATCH[2]} host=${BASH_REMATCH[6]} server_port=${BASH_REMATCH[8]:-5432}
  printf -v user %b "${BASH_REMATCH[3]//%/\\x}"
  printf -v password %b "${BASH_REMATCH[5]//%/\\x}"
}

# Apart from the pools' sizes, the settings that a client can notice keep their defaults.
pgbouncer_configure() {
  local account user password host server_port
  read_pgbouncer_server
  give_file pgbouncer users.txt <<<"\"$user\" \"${password//\"/\"\"}\""
  {
    cat <<INI
[databases]
* = host=$host port=$server_port auth_user=$user

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $(port pgbouncer)
unix_socket_dir =
auth_type = md5
auth_file = users.txt
pool_mode = transaction
max_client_conn = 900
default_pool_size = 40
INI
    ! has_tls || printf '%s\n' {client,server}'_tls_sslmode = require' \
      'client_tls_cert_file = server.pem' 'client_tls_key_file = server.key'
  } | give_file pgbouncer pgbouncer.ini
}

pgbouncer_start() {
  pgbouncer_configure
  ! has_tls || give_certificates pgbouncer
  cd "$(files_of pgbouncer)" || exit
  spawn "$1/pid" "$1/log" "${UNPRIVILEGED[@]}" "$(command -v pgbouncer)" pgbouncer.ini
}

pgbouncer_follow_primary() {
  pgbouncer_configure
  signal_service pgbouncer HUP
}

# It has no data, and newer versions would wait on SIGTERM for their clients to leave.
pgbouncer_stop() { halt "$STACK/pgbouncer/pid" KILL; }

pgbouncer_destroy() {
  pgbouncer_stop
  remove_files pgbouncer
}

# Only asks whether it speaks TLS. A login while the server is down would block all logins for 15
# seconds.
pgbouncer_answers() {
  replies pgbouncer '\x00\x00\x00\x08\x04\xd2\x16\x2f' "$(has_tls && echo S || echo N)"
}

pgbouncer_url() {
  local account user password host server_port
  read_pgbouncer_server
  echo "postgres://$account@127.0.0.1:$(port pgbouncer)/postgres"
}
