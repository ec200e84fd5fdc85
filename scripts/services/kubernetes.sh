# shellcheck shell=bash
# A Kubernetes control plane from conda-forge: etcd, the API server, the controller manager and the
# scheduler. It has no kubelet, so no pod runs. Its "URL" is the path of an administrator's
# kubeconfig, and `audit.log` lists the requests of service accounts, and each pod that is created.

KUBERNETES_BIN=$CACHE/kubernetes/bin

kubernetes_missing_packages() {
  have openssl || echo openssl
  have curl || echo curl
}

kubernetes_start() {
  mkdir -p "$CACHE"
  (flock 9 && conda_install kubernetes kubernetes-server=1.34 etcd) 9>"$CACHE/kubernetes.lock" || exit
  reserve_port etcd
  reserve_port etcd-peer
  [[ -e kubeconfig ]] || kubernetes_configure "$1"
  local etcd peer
  etcd=http://127.0.0.1:$(port etcd)
  peer=http://127.0.0.1:$(port etcd-peer)
  running etcd.pid || spawn etcd.pid etcd.log "$KUBERNETES_BIN/etcd" --data-dir data --unsafe-no-fsync \
    --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
  # Nodes are only objects here, so nothing would remove the taint of one that is not ready.
  spawn "$1/pid" "$1/log" "$KUBERNETES_BIN/kube-apiserver" --etcd-servers "$etcd" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$(port kubernetes)" \
    --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
    --tls-cert-file server.pem --tls-private-key-file server.key --token-auth-file tokens.csv \
    --authorization-mode RBAC --service-account-issuer taskbell-test \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --enable-admission-plugins PodNodeSelector --disable-admission-plugins TaintNodesByCondition \
    --audit-policy-file audit.yaml --audit-log-path audit.log --shutdown-watch-termination-grace-period 1s
  await kubernetes "$1/pid" "$1/log" kubernetes_answers
  local client=(--kubeconfig kubeconfig --secure-port 0 --leader-elect=false)
  running controllers.pid || spawn controllers.pid controllers.log "$KUBERNETES_BIN/kube-controller-manager" \
    "${client[@]}" --kube-api-qps 200 --kube-api-burst 200 \
    --controllers job,garbagecollector,podgc,resourcequota,serviceaccount,ttl-after-finished
  running scheduler.pid || spawn scheduler.pid scheduler.log "$KUBERNETES_BIN/kube-scheduler" "${client[@]}"
}

kubernetes_configure() {
  local token new=(openssl req -config /dev/null -x509 -days 3650 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256)
  {
    "${new[@]}" -subj /CN=taskbell-ca -keyout ca.key -out ca.pem -addext basicConstraints=critical,CA:TRUE &&
      "${new[@]}" -subj /CN=taskbell-server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 &&
      openssl genrsa -out accounts.key 2048
  } 2>>log || fail_with_log "OpenSSL 3 is needed to make certificates" "$1/log"
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  echo "Authorization: Bearer $token" >header
  cat >audit.yaml <<POLICY
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - { level: Metadata, userGroups: ["system:serviceaccounts"] }
  - { level: Metadata, verbs: [create], resources: [{ group: "", resources: [pods] }] }
POLICY
  cat >kubeconfig <<CONFIG
{
  "apiVersion": "v1",
  "kind": "Config",
  "current-context": "test",
  "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
  "users": [{ "name": "test", "user": { "token": "$token" } }],
  "clusters": [{
    "name": "test",
    "cluster": { "server": "https://127.0.0.1:$(port kubernetes)", "certificate-authority": "$1/ca.pem" }
  }]
}
CONFIG
}

kubernetes_answers() {
  curl --silent --fail --max-time 5 --noproxy '*' --cacert "$STACK/kubernetes/ca.pem" \
    --header "@$STACK/kubernetes/header" "https://127.0.0.1:$(port kubernetes)/readyz"
}

kubernetes_url() { echo "$STACK/kubernetes/kubeconfig"; }
