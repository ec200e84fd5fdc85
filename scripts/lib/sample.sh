# shellcheck shell=bash
# A sample database and configuration for trying Taskbell manually on a stack.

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
database_url = "$(url_of "$(primary)")/shop"
column_time_zone = "UTC"

[handlers.hello]
command = ["echo", "hello"]
TOML
}

create_sample() {
  mysql_sql -e 'CREATE DATABASE IF NOT EXISTS shop'
  # An existing file may hold the user's edits.
  [[ -e $STACK/taskbell.toml ]] || sample_config >"$STACK/taskbell.toml"
}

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
