# shellcheck shell=bash
# Three ZooKeeper nodes with a SASL user. Each has a port for TLS, which needs a client certificate,
# and a plain one. The certificates are in the service's folder, so the rest of the stack may be
# plain.

ZOOKEEPER_PASSWORD='z@o/p:ss,#1' ZOOKEEPER_PASSWORD_IN_URL='z%40o%2Fp:ss,%231'

zookeeper-ensemble_nodes() { echo 1 2 3; }

zookeeper-ensemble_missing_packages() { zookeeper_missing_packages; }

zookeeper-ensemble_prepare() {
  local dir=$STACK/zookeeper-ensemble name
  for name in {plain,quorum,election}-{1,2,3}; do reserve_port "zookeeper-ensemble-$name"; done
  [[ ! -d $dir/tls ]] || return 0
  create_certificates "$dir/tls"
  cat "$dir"/tls/server.{key,pem} >"$dir/tls/keystore.pem"
  cat >"$dir/jaas.conf" <<CONFIG
Server {
  org.apache.zookeeper.server.auth.DigestLoginModule required
  user_taskbell="$ZOOKEEPER_PASSWORD" user_other="other";
};
CONFIG
}

zookeeper-ensemble_start() {
  local node name=zookeeper-ensemble
  mkdir -p "$1/data"
  echo "$2" >"$1/data/myid"
  {
    zookeeper_config "$name-plain-$2"
    cat <<CONFIG
initLimit=60
syncLimit=6
secureClientPort=$(port "$name-$2")
secureClientPortAddress=127.0.0.1
serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
ssl.keyStore.location=../tls/keystore.pem
ssl.trustStore.location=../tls/ca.pem
authProvider.sasl=org.apache.zookeeper.server.auth.SASLAuthenticationProvider
CONFIG
    for node in 1 2 3; do
      echo "server.$node=127.0.0.1:$(port "$name-quorum-$node"):$(port "$name-election-$node")"
    done
  } >"$1/zoo.cfg"
  zookeeper_spawn "$1" quorum.QuorumPeerMain -Djava.security.auth.login.config=../jaas.conf
}

zookeeper-ensemble_answers() { replies "zookeeper-ensemble-plain-$1" srvr 'Zookeeper version'; }

zookeeper-ensemble_leader() {
  local node status
  for node in $(live_nodes zookeeper-ensemble); do
    status=$(exec 3<>"/dev/tcp/127.0.0.1/$(port "zookeeper-ensemble-plain-$node")" &&
      printf srvr >&3 && timeout 5 cat <&3) || continue
    [[ $status != *'Mode: leader'* ]] || { echo "$node" && return; }
  done
  return 1
}

zookeeper-ensemble_url() {
  local tls=$STACK/zookeeper-ensemble/tls
  echo "zks://taskbell:$ZOOKEEPER_PASSWORD_IN_URL@$(addresses zookeeper-ensemble 1 2 3)/taskbell-test\
?auth=sasl&ssl-ca=$tls/ca.pem&ssl-cert=$tls/client.pem&ssl-key=$tls/client.key"
}
