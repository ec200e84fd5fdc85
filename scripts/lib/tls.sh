# shellcheck shell=bash
# Throwaway certificates for a stack that speaks only TLS. They are in $STACK/tls.

has_tls() { [[ -d $STACK/tls ]]; }

# scheme NAME: prints the URL scheme, with an `s` appended if the stack uses TLS.
scheme() { if has_tls; then echo "$1s"; else echo "$1"; fi; }

# create_certificates [DIR]: creates the CA `ca`, which signs `server` and `client`, and the
# unrelated CA `stranger`.
create_certificates() {
  local CERTIFICATES=${1:-$STACK/tls}
  have openssl || apt_install openssl
  mkdir "$CERTIFICATES"
  certificate ca -addext basicConstraints=critical,CA:TRUE
  certificate stranger -addext basicConstraints=critical,CA:TRUE
  local signed=(-CA "$CERTIFICATES/ca.pem" -CAkey "$CERTIFICATES/ca.key"
    -addext basicConstraints=CA:FALSE)
  certificate server "${signed[@]}" -addext subjectAltName=IP:127.0.0.1
  certificate client "${signed[@]}"
}

# certificate NAME [openssl arguments]: writes NAME.pem and NAME.key.
certificate() {
  local output dir=${CERTIFICATES:-$STACK/tls}
  output=$(openssl req -config /dev/null -x509 -days 3650 -subj "/CN=taskbell-$1" -noenc \
    -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -keyout "$dir/$1.key" -out "$dir/$1.pem" "${@:2}" 2>&1) ||
    { rm -rf "$dir" && fail "OpenSSL 3 is needed to make certificates: $output"; }
}

# tls_answers NAME: whether a TLS handshake with the service succeeds.
tls_answers() {
  timeout 5 openssl s_client -connect "127.0.0.1:$(port "$1")" -CAfile "$STACK/tls/ca.pem" \
    -verify_return_error </dev/null
}
