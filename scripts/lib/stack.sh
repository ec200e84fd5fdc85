# shellcheck shell=bash
# A stack is a set of private services whose state is in the folder $STACK. $FLAVOR is debian or
# conda.
#
# Each file in services/ defines NAME_missing_packages, NAME_start, NAME_answers and NAME_url, and
# NAME_conda_install if the conda flavor replaces it. Its files are in $STACK/NAME: the output in
# `log`, the record of its process in `pid`, and those of any helpers in `*.pid`. It may define
# NAME_stop, NAME_signal and NAME_destroy, if a signal to its process group is not enough.

SERVICES=(mysql postgres pgbouncer rabbitmq redis zookeeper)
# Started only when they are named.
CLUSTERS=(rabbitmq-cluster redis-sentinel redis-cluster zookeeper-ensemble)
EXTRA_SERVICES=(replica standby kubernetes oidc "${CLUSTERS[@]}")
declare -A URL_VARIABLE=(
  [mysql]=TASKBELL_TEST_MYSQL_URL
  [postgres]=TASKBELL_TEST_POSTGRES_URL
  [pgbouncer]=TASKBELL_TEST_PGBOUNCER_URL
  [rabbitmq]=TASKBELL_TEST_BROKER_URL
  [redis]=TASKBELL_TEST_REDIS_URL
  [zookeeper]=TASKBELL_TEST_ZOOKEEPER_URL
  [replica]=TASKBELL_TEST_REPLICA_URL
  [standby]=TASKBELL_TEST_STANDBY_URL
  [kubernetes]=TASKBELL_TEST_KUBECONFIG
  [oidc]=TASKBELL_TEST_OIDC_URL
  [rabbitmq-cluster]=TASKBELL_TEST_RABBITMQ_CLUSTER_URL
  [redis-sentinel]=TASKBELL_TEST_REDIS_SENTINEL_URL
  [redis-cluster]=TASKBELL_TEST_REDIS_CLUSTER_URL
  [zookeeper-ensemble]=TASKBELL_TEST_ZOOKEEPER_ENSEMBLE_URL
)

# Debian leaves the servers off a plain user's PATH.
PATH=$PATH:/usr/sbin

for part in "$SCRIPTS"/lib/{process,steps,ports,install,tls,clock,cluster,unprivileged}.sh \
  "$SCRIPTS"/services/*.sh; do
  # shellcheck source=/dev/null
  source "$part"
done

stack_exists() { [[ -f $STACK/flavor && -d $STACK/ports ]]; }

# has_member SERVICE: whether it was ever brought up in this stack, running now or not.
has_member() { [[ -s $STACK/ports/$1 ]]; }

members() {
  local service
  for service in "${SERVICES[@]}" "${EXTRA_SERVICES[@]}"; do
    ! has_member "$service" || echo "$service"
  done
}

# create_stack SERVICE...
create_stack() {
  local service node
  if ! stack_exists; then
    # The folder must be empty, because `down` deletes files in it by name.
    [[ -z $(ls -A "$STACK" 2>/dev/null) ]] ||
      fail "$STACK holds other files; set TASKBELL_STACK_DIR to a new or empty folder"
    mkdir -p "$STACK/ports"
    echo "$FLAVOR" >"$STACK/flavor"
  fi
  for service; do
    mkdir -p "$STACK/$service"
    reserve_port "$service"
    if [[ $service == rabbitmq ]]; then
      reserve_port epmd
      reserve_port erlang
    elif is_cluster "$service"; then
      for node in $("${service}_nodes"); do reserve_port "$service-$node"; done
    fi
  done
}

start_service() {
  local dir=$STACK/$1
  if is_cluster "$1"; then
    start_cluster "$1"
    return
  fi
  if ! running "$dir/pid"; then
    require_free "$1"
    # Run each service in its own folder, so that it keeps no other folder open.
    cd "$dir" || exit
    "$1_start" "$dir"
  fi
  await "$1" "$dir/pid" "$dir/log" "$1_answers"
}

# start_services SERVICE...: starts them in parallel, and returns when all answer.
start_services() {
  local service starter starters=() status=0 standby
  standby=$(postgres_peer_of "$(postgres_primary)")
  for service; do
    # A new standby is a copy of the running primary, so it starts last.
    [[ $service != "$standby" ]] || continue
    start_service "$service" &
    starters+=($!)
  done
  for starter in "${starters[@]}"; do wait "$starter" || status=1; done
  ((status == 0)) || return 1
  if [[ " $* " == *" $standby "* ]]; then
    (start_service "$standby")
    ! running "$STACK/$(postgres_primary)/pid" || standby_catch_up
  fi
  ! has_member replica || link_replica
}

# records SERVICE [NODE]: prints the record of each process of a service, without its helpers.
records() {
  local node
  is_cluster "$1" || { echo "$STACK/$1/pid" && return; }
  for node in $(nodes_of "$@"); do echo "$STACK/$1/$node/pid"; done
}

# is_started SERVICE: whether any of its processes runs.
is_started() {
  local record
  while read -r record; do
    ! running "$record" || return 0
  done < <(records "$1")
  return 1
}

# stop_service SERVICE SIGNAL [NODE]
stop_service() {
  local record
  ! have "$1_stop" || { "$1_stop" "$1" "$2" && return; }
  while read -r record; do halt "$record" "$2"; done < <(records "$1" "${3:-}")
  [[ -n ${3:-} ]] || for record in "$STACK/$1"/*.pid; do halt "$record" "$2"; done
}

# signal_service SERVICE SIGNAL [NODE]
signal_service() {
  local record
  ! have "$1_signal" || { "$1_signal" "$1" "$2" && return; }
  while read -r record; do signal_group "$record" "$2"; done < <(records "$1" "${3:-}")
}

# The data is deleted too, so there is no reason to wait for clean shutdowns.
destroy_stack() {
  local service
  for service in $(members); do
    if have "${service}_destroy"; then
      "${service}_destroy" "$service"
    else
      stop_service "$service" KILL
    fi
    rm -rf "${STACK:?}/$service"
  done
  rm -rf "${STACK:?}"/{ports,tls,clock,primary,taskbell.toml,flavor}
  rmdir --ignore-fail-on-non-empty "$STACK"
}

print_env() {
  local service
  for service in $(members); do
    printf 'export %s=%q\n' "${URL_VARIABLE[$service]}" "$("${service}_url")"
  done
}
