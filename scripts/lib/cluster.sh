# shellcheck shell=bash
# A cluster is a service with several nodes. Its file in services/ defines NAME_nodes, and its
# NAME_start and NAME_answers take a node. It may define NAME_prepare, which runs before nodes
# start, NAME_join, which runs once they answer, and NAME_leader. A node's files are in
# $STACK/NAME/NODE, and its port is named NAME-NODE.

is_cluster() { have "$1_nodes"; }

# nodes_of SERVICE [NODE]: prints the node, or else all of them.
nodes_of() { if [[ -n ${2:-} ]]; then echo "$2"; else "$1_nodes"; fi; }

require_node() {
  is_cluster "$1" || fail "$1 has no nodes"
  [[ " $("$1_nodes") " == *" $2 "* ]] || fail "'$2' is not one of $1's nodes: $("$1_nodes")"
}

# addresses SERVICE NODE...: prints their addresses, separated by commas.
addresses() {
  local node all=
  for node in "${@:2}"; do all+=,127.0.0.1:$(port "$1-$node"); done
  echo "${all#,}"
}

# start_node SERVICE NODE
start_node() (
  local dir=$STACK/$1/$2
  mkdir -p "$dir"
  if ! running "$dir/pid"; then
    require_free "$1-$2"
    cd "$dir" || exit
    "$1_start" "$dir" "$2"
  fi
  await "$1 $2" "$dir/pid" "$dir/log" "$1_answers" "$2"
)

# start_cluster SERVICE [NODE]
start_cluster() {
  local node starter starters=() status=0
  ! have "$1_prepare" || "$1_prepare"
  for node in $(nodes_of "$@"); do
    start_node "$1" "$node" &
    starters+=($!)
  done
  for starter in "${starters[@]}"; do wait "$starter" || status=1; done
  ((status == 0)) || return 1
  if have "$1_join" && [[ ! -e $STACK/$1/joined ]]; then
    "$1_join"
    touch "$STACK/$1/joined"
  fi
}

# await_cluster SERVICE PROBE...: waits until the probe succeeds, or fails and shows a node's log.
await_cluster() {
  await "$1" "$STACK/$1/1/pid" "$STACK/$1/1/log" "${@:2}"
}

# leader_of SERVICE: prints the node that holds the locks, once there is one.
leader_of() {
  local deadline=$((SECONDS + 60))
  have "$1_leader" || fail "$1 has no leader"
  until "$1_leader" 2>/dev/null; do
    ((SECONDS < deadline)) || fail "$1 found no leader in 60 seconds"
    sleep 0.2
  done
}

# live_nodes SERVICE: prints the nodes that run and are not frozen.
live_nodes() {
  local node
  for node in $("$1_nodes"); do
    ! running "$STACK/$1/$node/pid" || is_frozen "$STACK/$1/$node/pid" || echo "$node"
  done
}
