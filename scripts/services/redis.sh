# shellcheck shell=bash
# Redis, with persistence so that held locks outlive a restart.

redis_missing_packages() { have redis-server || echo redis-server; }

redis_start() {
  local listener=(--port "$(port redis)")
  ! has_tls || listener=(--port 0 --tls-port "$(port redis)" --tls-auth-clients no
    --tls-cert-file "$STACK/tls/server.pem" --tls-key-file "$STACK/tls/server.key")
  spawn "$1/pid" "$1/log" redis-server --bind 127.0.0.1 "${listener[@]}" --save '' --appendonly yes
}

# Before Redis 7, the append-only log is a file instead of a folder.
redis_wipe() { rm -rf "$1"/{appendonlydir,appendonly.aof,dump.rdb}; }

redis_answers() { if has_tls; then tls_answers redis; else replies redis 'PING\r\n' +PONG; fi; }

redis_url() { echo "$(scheme redis)://127.0.0.1:$(port redis)"; }
