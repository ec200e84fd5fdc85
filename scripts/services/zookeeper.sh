# shellcheck shell=bash
# One ZooKeeper node for tests: sessions last 1 to 60 seconds, and empty containers go each second.

JARS=/usr/share/java

zookeeper_missing_packages() {
  [[ -e $JARS/zookeeper.jar ]] || echo zookeeper
  have java || echo default-jre-headless
}

zookeeper_start() {
  zookeeper_config zookeeper >"$1/zoo.cfg"
  zookeeper_spawn "$1" ZooKeeperServerMain
}

# zookeeper_config PORT_NAME
zookeeper_config() {
  cat <<CONFIG
tickTime=500
maxSessionTimeout=60000
dataDir=./data
clientPort=$(port "$1")
clientPortAddress=127.0.0.1
maxClientCnxns=0
admin.enableServer=false
4lw.commands.whitelist=ruok,srvr,conf
CONFIG
}

# zookeeper_spawn DIR CLASS [JAVA_OPTION...]. Debian's jar does not name the two Netty jars, which
# TLS needs.
zookeeper_spawn() {
  spawn "$1/pid" "$1/log" java -Xmx128m -XX:TieredStopAtLevel=1 -XX:-UsePerfData \
    -Dznode.container.checkIntervalMs=1000 "${@:3}" \
    -cp "$(printf "$JARS/%s.jar:" zookeeper netty-codec netty-resolver)$JARS/slf4j-simple.jar" \
    "org.apache.zookeeper.server.$2" "$1/zoo.cfg"
}

# Probe with srvr, because ruok is answered before the node serves clients.
zookeeper_answers() { replies zookeeper srvr 'Zookeeper version'; }

zookeeper_url() { echo "zk://127.0.0.1:$(port zookeeper)/taskbell-test"; }
