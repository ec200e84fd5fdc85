# shellcheck shell=bash
# PostgreSQL from the system, or from conda-forge: version 18 in the conda flavor, or the version in
# $TASKBELL_STACK_POSTGRES in either flavor.

POSTGRES_CONDA_VERSION=${TASKBELL_STACK_POSTGRES:-18}
# Root's own cache is closed to the user that runs the server.
POSTGRES_CACHE=$CACHE
((EUID != 0)) || POSTGRES_CACHE=/var/cache/taskbell

# Prints the folder of the system's newest server, which Debian keeps off the PATH.
system_postgres() {
  local initdb
  initdb=$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)
  [[ -x $initdb ]] || initdb=$(command -v initdb) || return 1
  dirname "$(realpath "$initdb")"
}

postgres_missing_packages() { system_postgres >/dev/null || echo postgresql; }

postgres_conda_install() {
  [[ $POSTGRES_CONDA_VERSION =~ ^[1-9][0-9]$ ]] ||
    fail "TASKBELL_STACK_POSTGRES takes a major version, such as 14"
  CACHE=$POSTGRES_CACHE conda_install "postgresql-$POSTGRES_CONDA_VERSION" \
    "postgresql=$POSTGRES_CONDA_VERSION.*"
}

# Prints the folder of PostgreSQL's programs. A stack keeps the version that created its data.
postgres_programs() {
  if [[ -s $STACK/postgres/programs ]]; then
    cat "$STACK/postgres/programs"
  elif from_conda postgres; then
    echo "$POSTGRES_CACHE/postgresql-$POSTGRES_CONDA_VERSION/bin"
  else
    system_postgres
  fi
}

# postgres_start FOLDER: starts `postgres` or `standby`, whichever the folder is named after.
postgres_start() {
  local dir=$1 name=${1##*/} files programs server
  files=$(files_of "$name")
  programs=$(postgres_programs)
  echo "$programs" >"$dir/programs"
  cd "$files" || exit
  if [[ ! -d data ]]; then
    rm -rf new
    if [[ $name == "$(postgres_primary)" ]]; then
      postgres_initialize "$name" "$files/new"
    else
      copy_primary "$files/new"
    fi >>"$dir/log" 2>&1 || fail_with_log "$name could not create its data folder" "$dir/log"
    mv new data
  fi

  postgres_access_rules | give_file "$name" pg_hba.conf
  server=("$programs/postgres" -D "$files/data" --hba-file="$files/pg_hba.conf"
    --listen-addresses=127.0.0.1 --port="$(port "$name")" --unix-socket-directories=)
  # A killed server still loses nothing; only a power cut would.
  [[ -z ${TASKBELL_STACK_THROWAWAY:-} ]] || server+=(--fsync=off --full-page-writes=off)
  # Each server has the other as its source, which it ignores unless it is the standby.
  ! has_member standby ||
    server+=(--primary-conninfo="$(postgres_url_of "$(postgres_peer_of "$name")")")
  if has_tls; then
    give_certificates "$name"
    server+=(--ssl=on --ssl-ca-file="$files/ca.pem" --ssl-cert-file="$files/server.pem"
      --ssl-key-file="$files/server.key")
  fi
  if has_clock; then
    give_file "$name" clock <"$STACK/clock"
    mapfile -t server < <(with_clock "$files/clock" "${server[@]}")
  fi
  spawn "$dir/pid" "$dir/log" "${UNPRIVILEGED[@]}" "${server[@]}"
}

# postgres_initialize SERVICE FOLDER
postgres_initialize() {
  local initdb version options=(--auth=scram-sha-256) settings=(max_connections=600)
  initdb=$(postgres_programs)/initdb
  version=$("$initdb" --version | grep -oE '[0-9]+' | sed -n 1p)
  if [[ -n ${TASKBELL_STACK_THROWAWAY:-} ]]; then
    # SCRAM hashes a password 4,096 times at each login, and the tests log in thousands of times.
    options=(--auth=md5 --no-sync)
    # Most real databases do not sort text by its bytes, so the tests' should not either.
    ((version < 15)) || options+=(--locale-provider=icu --icu-locale=en-US)
    ((version < 18)) || settings+=(md5_password_warnings=off)
    # A killed server would leave files in /dev/shm.
    settings+=(dynamic_shared_memory_type=mmap)
  fi
  give_file "$1" password <<<taskbell
  "${UNPRIVILEGED[@]}" "$initdb" --pgdata="$2" --username=taskbell --pwfile=password \
    --encoding=UTF8 --locale=C.UTF-8 "${options[@]}" &&
    printf '%s\n' "${settings[@]}" | "${UNPRIVILEGED[@]}" tee -a "$2/postgresql.conf"
}

# The method md5 uses SCRAM for a role whose password is stored for SCRAM.
postgres_access_rules() {
  local kind=host
  if has_tls; then
    kind=hostssl
    echo "hostssl all taskbell-client 127.0.0.1/32 cert"
  fi
  printf '%s\n' "$kind "{all,replication}" all 127.0.0.1/32 md5"
}

# postgres_signal SERVICE SIGNAL: each child of the server has its own process group.
postgres_signal() {
  local pid children
  running "$STACK/$1/pid" || return 0
  read -r pid _ <"$STACK/$1/pid"
  # A stopped server starts no more children.
  kill -STOP "$pid"
  mapfile -t children < <(children_of "$pid")
  kill "-$2" "${children[@]}" "$pid" 2>/dev/null || true
  [[ $2 != KILL ]] || for pid in "${children[@]}"; do end_group "$pid" KILL; done
}

# postgres_stop SERVICE SIGNAL
postgres_stop() {
  local lock=$STACK/$1/files/data/postmaster.pid was_running=false
  ! running "$STACK/$1/pid" || was_running=true
  if [[ $2 == KILL ]]; then postgres_signal "$1" KILL; else postgres_signal "$1" CONT; fi
  # On SIGTERM, the server would wait for its clients to leave.
  halt "$STACK/$1/pid" "${2/TERM/INT}"
  # A killed server leaves its lock file, whose seventh line names its System V shared memory. The
  # next server would mistake any process that reuses the old id for the file's owner.
  if "$was_running" && [[ -e $lock ]]; then
    ipcrm -m "$(awk 'NR == 7 { print $2 }' "$lock")" 2>/dev/null || true
  fi
  rm -f "$lock"
}

# On SIGQUIT the server exits at once, but frees its shared memory.
postgres_destroy() {
  postgres_stop "$1" QUIT
  remove_files "$1"
}

# psql_on SERVICE [client arguments]
psql_on() {
  PGCONNECT_TIMEOUT=5 "$(postgres_programs)/psql" --no-psqlrc --set=ON_ERROR_STOP=1 \
    --dbname="$(postgres_url_of "$1" "${PSQL_DATABASE:-postgres}")" "${@:2}"
}

# postgres_value_on SERVICE QUERY
postgres_value_on() { psql_on "$1" --no-align --tuples-only --quiet -c "$2"; }

postgres_answers() { postgres_value_on postgres 'SELECT 1'; }

# postgres_url_of SERVICE [DATABASE]
postgres_url_of() { echo "postgres://taskbell:taskbell@127.0.0.1:$(port "$1")/${2:-postgres}"; }

postgres_url() { postgres_url_of postgres; }
