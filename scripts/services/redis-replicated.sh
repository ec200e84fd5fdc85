# shellcheck shell=bash
# The services redis-sentinel, a master with two replicas and three sentinels, and redis-cluster,
# three masters with a replica each. Both fail over after three seconds. Their passwords have the
# characters that a URL must escape.

REDIS_PASSWORD='d@ta/p:ss,#1' REDIS_PASSWORD_IN_URL='d%40ta%2Fp:ss,%231'
SENTINEL_PASSWORD='w@tch&p+ss' SENTINEL_PASSWORD_IN_URL='w%40tch%26p+ss'
REDIS_FAILOVER_MILLIS=3000

# redis_node_config PORT_NAME
redis_node_config() {
  echo 'bind 127.0.0.1'
  has_tls || { echo "port $(port "$1")" && return; }
  cat <<CONFIG
port 0
tls-port $(port "$1")
tls-auth-clients no
tls-replication yes
tls-cert-file "$STACK/tls/server.pem"
tls-key-file "$STACK/tls/server.key"
tls-ca-cert-file "$STACK/tls/ca.pem"
CONFIG
}

redis_data_config() {
  redis_node_config "$1"
  cat <<CONFIG
requirepass "$REDIS_PASSWORD"
masterauth "$REDIS_PASSWORD"
save ""
appendonly yes
repl-diskless-sync-delay 0
CONFIG
}

# redis_cli SERVICE NODE ARGUMENT...
redis_cli() {
  local password=$REDIS_PASSWORD tls=()
  [[ $2 != s* ]] || password=$SENTINEL_PASSWORD
  ! has_tls || tls=(--tls --cacert "$STACK/tls/ca.pem")
  REDISCLI_AUTH=$password timeout 60 redis-cli "${tls[@]}" -h 127.0.0.1 -p "$(port "$1-$2")" "${@:3}"
}

# redis_node_at SERVICE PORT
redis_node_at() {
  local node
  for node in $("$1_nodes"); do
    [[ $(port "$1-$node") != "$2" ]] || { echo "$node" && return; }
  done
  return 1
}

redis-sentinel_nodes() { echo 1 2 3 s1 s2 s3; }

redis-sentinel_missing_packages() { redis_missing_packages; }

# Redis records each failover in these files, so they are written only once.
redis-sentinel_start() {
  local mode=()
  [[ $2 != s* ]] || mode=(--sentinel)
  [[ -e $1/redis.conf ]] || redis-sentinel_config "$2" >"$1/redis.conf"
  spawn "$1/pid" "$1/log" redis-server "$1/redis.conf" "${mode[@]}"
}

redis-sentinel_config() {
  local master
  master="127.0.0.1 $(port redis-sentinel-1)"
  if [[ $1 != s* ]]; then
    redis_data_config "redis-sentinel-$1"
    [[ $1 == 1 ]] || echo "replicaof $master"
    return
  fi
  redis_node_config "redis-sentinel-$1"
  cat <<CONFIG
requirepass "$SENTINEL_PASSWORD"
sentinel monitor locks $master 2
sentinel auth-pass locks "$REDIS_PASSWORD"
sentinel down-after-milliseconds locks $REDIS_FAILOVER_MILLIS
sentinel failover-timeout locks $((2 * REDIS_FAILOVER_MILLIS))
CONFIG
}

# A sentinel looks for replicas as it starts, and then only every ten seconds.
redis-sentinel_prepare() {
  [[ ! -e $STACK/redis-sentinel/joined ]] || return 0
  local node
  for node in 1 2 3; do start_node redis-sentinel "$node"; done
  await_cluster redis-sentinel redis_has_replicas redis-sentinel 1 2
}

# redis_has_replicas SERVICE NODE COUNT
redis_has_replicas() { (($(redis_cli "$1" "$2" info replication | grep -c state=online) >= $3)); }

redis-sentinel_join() { await_cluster redis-sentinel redis-sentinel_is_complete; }

redis-sentinel_is_complete() {
  local node
  for node in s1 s2 s3; do
    [[ $(redis_cli redis-sentinel "$node" info sentinel) == *slaves=2,sentinels=3* ]] || return 1
  done
}

redis-sentinel_answers() { [[ $(redis_cli redis-sentinel "$1" ping) == PONG ]]; }

redis-sentinel_leader() {
  local sentinel
  sentinel=$(live_nodes redis-sentinel | grep s | tail -n 1) &&
    redis_node_at redis-sentinel \
      "$(redis_cli redis-sentinel "$sentinel" sentinel get-master-addr-by-name locks | tail -n 1)"
}

redis-sentinel_url() {
  echo "$(scheme redis)-sentinel://:$REDIS_PASSWORD_IN_URL@$(addresses redis-sentinel s1 s2 s3)/2\
?sentinelPassword=$SENTINEL_PASSWORD_IN_URL#locks"
}

redis-cluster_nodes() { echo 1 2 3 4 5 6; }

redis-cluster_missing_packages() { redis_missing_packages; }

redis-cluster_prepare() {
  local node
  for node in $(redis-cluster_nodes); do reserve_port "redis-cluster-bus-$node"; done
}

redis-cluster_start() {
  {
    redis_data_config "redis-cluster-$2"
    ! has_tls || echo 'tls-cluster yes'
    echo 'cluster-enabled yes'
    echo "cluster-port $(port "redis-cluster-bus-$2")"
    echo "cluster-node-timeout $REDIS_FAILOVER_MILLIS"
    echo 'cluster-replica-validity-factor 0'
    echo 'cluster-allow-replica-migration no'
  } >"$1/redis.conf"
  spawn "$1/pid" "$1/log" redis-server "$1/redis.conf"
}

# Nodes 1 to 3 are the masters. `redis-cli --cluster create` cannot be told the bus's ports.
redis-cluster_join() {
  local node
  for node in 1 2 3; do
    redis_cli redis-cluster "$node" cluster set-config-epoch "$node"
    redis_cli redis-cluster "$node" cluster addslotsrange $(((node - 1) * 16384 / 3)) $((node * 16384 / 3 - 1))
  done >/dev/null
  for node in 2 3 4 5 6; do
    redis_cli redis-cluster 1 cluster meet 127.0.0.1 "$(port "redis-cluster-$node")" \
      "$(port "redis-cluster-bus-$node")" >/dev/null
  done
  await_cluster redis-cluster redis-cluster_all_see 6 master
  for node in 1 2 3; do
    redis_cli redis-cluster $((node + 3)) cluster replicate "$(redis_cli redis-cluster "$node" cluster myid)"
  done >/dev/null
  await_cluster redis-cluster redis-cluster_all_see 3 slave
  for node in 1 2 3; do await_cluster redis-cluster redis_has_replicas redis-cluster "$node" 1; done
}

# redis-cluster_all_see COUNT ROLE
redis-cluster_all_see() {
  local node
  for node in $(redis-cluster_nodes); do
    [[ $(redis_cli redis-cluster "$node" cluster nodes | grep -c "$2") == "$1" &&
      $(redis_cli redis-cluster "$node" cluster info) == *cluster_state:ok* ]] || return 1
  done
}

redis-cluster_answers() { [[ $(redis_cli redis-cluster "$1" ping) == PONG ]]; }

# The master that serves the locks of $TASKBELL_NAMESPACE.
redis-cluster_leader() {
  local node
  for node in $(live_nodes redis-cluster); do
    [[ $(redis_cli redis-cluster "$node" exists "{${TASKBELL_NAMESPACE:-taskbell}}") != 0 ]] ||
      { echo "$node" && return; }
  done
  return 1
}

redis-cluster_url() {
  echo "$(scheme redis)-cluster://:$REDIS_PASSWORD_IN_URL@$(addresses redis-cluster 1 2 3)"
}

# redis_cut_replicas SERVICE: the master loses its replicas and will not become one, but still
# serves clients.
redis_cut_replicas() {
  local master
  master=$(leader_of "$1")
  await_cluster "$1" redis_has_replicas "$1" "$master" 1
  redis_cli "$1" "$master" acl setuser default -psync -sync -replicaof -slaveof
  redis_cli "$1" "$master" client kill type replica
} >/dev/null

# redis_rejoin SERVICE: undoes that.
redis_rejoin() {
  local node
  for node in $(live_nodes "$1" | grep -v s); do redis_cli "$1" "$node" acl setuser default +@all; done
} >/dev/null

# redis_promote SERVICE: makes a replica the master, without the old one's help.
redis_promote() {
  local master deadline=$((SECONDS + 60))
  master=$(leader_of "$1")
  until [[ $("$1_promote" "$master") == OK ]]; do
    ((SECONDS < deadline)) || fail "$1 promoted no replica in 60 seconds"
    sleep 0.5
  done
}

redis-sentinel_promote() { redis_cli redis-sentinel s1 sentinel failover locks; }

redis-cluster_promote() { redis_cli redis-cluster $((($1 + 2) % 6 + 1)) cluster failover takeover; }
