# shellcheck shell=bash
# A sample database and configuration for trying Taskbell manually on a stack.

# The sample app is on MySQL, unless the stack has only PostgreSQL.
sample_is_on_postgres() { has_member postgres && ! has_member mysql; }

sample_url() {
  if sample_is_on_postgres; then
    postgres_url_of "$(postgres_primary)" shop
  else
    echo "$(url_of "$(primary)")/shop"
  fi
}

sample_config() {
  ! has_member rabbitmq || echo "broker_url = \"$(rabbitmq_url)\""
  if has_member redis; then
    echo "lock_url = \"$(redis_url)\""
    ! has_member zookeeper || echo "# lock_url = \"$(zookeeper_url)\""
  elif has_member zookeeper; then
    echo "lock_url = \"$(zookeeper_url)\""
  fi
  cat <<TOML

[apps.shop]
database_url = "$(sample_url)"
column_time_zone = "UTC"

[handlers.hello]
command = ["echo", "hello"]
TOML
}

has_running_database() { running "$STACK/$(primary)/pid" || running "$STACK/$(postgres_primary)/pid"; }

create_sample() {
  ! running "$STACK/$(primary)/pid" || mysql_sql -e 'CREATE DATABASE IF NOT EXISTS shop'
  ! running "$STACK/$(postgres_primary)/pid" || psql_on "$(postgres_primary)" --quiet <<'SQL'
SELECT 'CREATE DATABASE shop' WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = 'shop') \gexec
SQL
  # An existing file may hold the user's edits.
  [[ -e $STACK/taskbell.toml ]] || sample_config >"$STACK/taskbell.toml"
}

# sample_psql [STATEMENT]
sample_psql() { PSQL_DATABASE=shop psql_on "$(postgres_primary)" ${1:+"--command=$1"}; }

explain_sample() {
  local config
  printf -v config %q "${STACK#"$PWD"/}/taskbell.toml"
  cat <<TEXT

Try it, with the server and the worker each in a terminal of its own:
  cargo run -- migrate --config $config
  cargo run -- server --config $config
  cargo run -- worker --config $config --app shop
  scripts/stack sql "INSERT INTO Task (id, type) VALUES ('first', 'hello')"
  scripts/stack sql "SELECT taskId, outcome, endedAt FROM TaskHistory"
TEXT
}
