# shellcheck shell=bash
# One ZooKeeper node for tests: sessions last 1 to 60 seconds, and empty containers go each second.

JARS=/usr/share/java

zookeeper_missing_packages() {
  [[ -e $JARS/zookeeper.jar ]] || echo zookeeper
  have java || echo default-jre-headless
}

zookeeper_start() {
  cat >"$1/zoo.cfg" <<CONFIG
tickTime=500
maxSessionTimeout=60000
dataDir=./data
clientPort=$(port zookeeper)
clientPortAddress=127.0.0.1
maxClientCnxns=0
admin.enableServer=false
4lw.commands.whitelist=ruok,srvr,conf
CONFIG
  spawn "$1/pid" "$1/log" java -Xmx128m -XX:TieredStopAtLevel=1 -XX:-UsePerfData \
    -Dznode.container.checkIntervalMs=1000 -cp "$JARS/zookeeper.jar:$JARS/slf4j-simple.jar" \
    org.apache.zookeeper.server.ZooKeeperServerMain "$1/zoo.cfg"
}

# Probe with srvr, because ruok is answered before the node serves clients.
zookeeper_answers() { replies zookeeper srvr 'Zookeeper version'; }

zookeeper_url() { echo "zk://127.0.0.1:$(port zookeeper)/taskbell-test"; }
