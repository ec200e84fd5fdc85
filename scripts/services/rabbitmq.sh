# shellcheck shell=bash
# RabbitMQ from the system, or RabbitMQ 4 from conda-forge, with an Erlang port mapper of its own.

# The rabbitmq-server on Debian's PATH is a wrapper that switches user and logs to system folders.
SYSTEM_RABBITMQ=/usr/lib/rabbitmq/bin

rabbitmq_missing_packages() { [[ -x $SYSTEM_RABBITMQ/rabbitmq-server ]] || echo rabbitmq-server; }

rabbitmq_conda_install() { conda_install rabbitmq-4 'rabbitmq-server=4.*'; }

rabbitmq_start() {
  rabbitmq_configure "$1" rabbitmq epmd erlang
  start_epmd "$1" epmd
  require_free erlang
  spawn "$1/pid" "$1/log" rabbitmq-server
}

# start_epmd DIR PORT_NAME. Otherwise RabbitMQ starts one that is never stopped, or uses someone
# else's.
start_epmd() {
  ! running "$1/epmd.pid" || return 0
  require_free "$2"
  spawn "$1/epmd.pid" "$1/log" epmd -address 127.0.0.1 -port "$ERL_EPMD_PORT"
  await epmd "$1/epmd.pid" "$1/log" listening "$ERL_EPMD_PORT"
}

rabbitmq_control() (
  rabbitmq_configure "$STACK/rabbitmq" rabbitmq epmd erlang
  rabbitmqctl "$@"
)

# rabbitmq_configure DIR PORT_NAME...: sets the path of every file that RabbitMQ would otherwise look
# for under /etc or /var. The ports are those of AMQP, of epmd and of Erlang's distribution.
rabbitmq_configure() {
  local dir=$1 bin=$SYSTEM_RABBITMQ
  [[ $FLAVOR != conda ]] || bin=$CACHE/rabbitmq-4/bin
  PATH=$bin:$PATH

  rabbitmq_listener "$2" >"$dir/rabbitmq.conf"
  echo '[].' >"$dir/plugins"
  : >"$dir/env.conf"

  unset "${!RABBITMQ_@}"
  ERL_EPMD_PORT=$(port "$3")
  RABBITMQ_DIST_PORT=$(port "$4")
  export ERL_EPMD_PORT RABBITMQ_DIST_PORT ERL_EPMD_ADDRESS=127.0.0.1 HOME=$dir \
    RABBITMQ_NODENAME=taskbell@localhost RABBITMQ_CONF_ENV_FILE=$dir/env.conf \
    RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf RABBITMQ_ADVANCED_CONFIG_FILE=$dir/advanced.config \
    RABBITMQ_ENABLED_PLUGINS_FILE=$dir/plugins RABBITMQ_MNESIA_BASE=$dir/data \
    RABBITMQ_LOG_BASE=$dir RABBITMQ_LOGS=-
  # One Erlang scheduler without busy waiting leaves the CPU to the code under test.
  export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none \
-kernel inet_dist_use_interface {127,0,0,1}"
}

rabbitmq_listener() {
  has_tls || { echo "listeners.tcp.1 = 127.0.0.1:$(port "$1")" && return; }
  cat <<CONFIG
listeners.tcp = none
listeners.ssl.1 = 127.0.0.1:$(port "$1")
ssl_options.cacertfile = $STACK/tls/ca.pem
ssl_options.certfile = $STACK/tls/server.pem
ssl_options.keyfile = $STACK/tls/server.key
ssl_options.verify = verify_none
CONFIG
}

# The protocol header is answered by a method frame, whose type is 1.
amqp_answers() {
  if has_tls; then tls_answers "$1"; else replies "$1" 'AMQP\x00\x00\x09\x01' $'\x01'; fi
}

rabbitmq_answers() { amqp_answers rabbitmq; }

rabbitmq_url() { echo "$(scheme amqp)://127.0.0.1:$(port rabbitmq)/%2f"; }
