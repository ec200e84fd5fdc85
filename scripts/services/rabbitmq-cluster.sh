# shellcheck shell=bash
# Three RabbitMQ nodes in one cluster. They share an Erlang port mapper and a cookie.

rabbitmq-cluster_nodes() { echo 1 2 3; }

rabbitmq-cluster_missing_packages() { rabbitmq_missing_packages; }

rabbitmq-cluster_conda_install() { rabbitmq_conda_install; }

rabbitmq-cluster_prepare() {
  local dir=$STACK/rabbitmq-cluster name
  for name in epmd erlang-{1,2,3}; do reserve_port "rabbitmq-cluster-$name"; done
  (
    mkdir -p "$dir/1"
    cd "$dir" || exit
    rabbitmq-cluster_configure 1
    start_epmd "$dir" rabbitmq-cluster-epmd
  )
  # The others join the first node, so a new cluster starts it alone.
  [[ -d $dir/1/data ]] || start_node rabbitmq-cluster 1
}

rabbitmq-cluster_start() {
  rabbitmq-cluster_configure "$2"
  spawn "$1/pid" "$1/log" rabbitmq-server
}

rabbitmq-cluster_configure() {
  local dir=$STACK/rabbitmq-cluster/$1
  rabbitmq_configure "$dir" "rabbitmq-cluster-$1" rabbitmq-cluster-epmd "rabbitmq-cluster-erlang-$1"
  export HOME=$STACK/rabbitmq-cluster RABBITMQ_NODENAME=taskbell$1@localhost
  # As Kubernetes installations commonly do, place new queues without regard to the client's node.
  if [[ $FLAVOR == conda ]]; then
    echo 'queue_leader_locator = balanced'
  else
    echo 'queue_master_locator = min-masters'
  fi >>"$dir/rabbitmq.conf"
  [[ $1 == 1 ]] || cat >>"$dir/rabbitmq.conf" <<CONFIG
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = taskbell1@localhost
cluster_formation.classic_config.nodes.2 = $RABBITMQ_NODENAME
CONFIG
}

rabbitmq-cluster_control() (
  rabbitmq-cluster_configure "$(live_nodes rabbitmq-cluster | tail -n 1)"
  rabbitmqctl "$@"
)

rabbitmq-cluster_answers() { amqp_answers "rabbitmq-cluster-$1"; }

rabbitmq-cluster_url() { echo "$(scheme amqp)://$(addresses rabbitmq-cluster 1 2 3)/%2f"; }
