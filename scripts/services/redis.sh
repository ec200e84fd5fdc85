# shellcheck shell=bash
# Redis, with persistence so that held locks outlive a restart.

redis_missing_packages() { have redis-server || echo redis-server; }

redis_start() {
  spawn "$1/pid" "$1/log" redis-server --bind 127.0.0.1 --port "$(port redis)" \
    --save '' --appendonly yes
}

redis_answers() { replies redis 'PING\r\n' +PONG; }

redis_url() { echo "redis://127.0.0.1:$(port redis)"; }
