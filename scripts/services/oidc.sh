# shellcheck shell=bash
# An OpenID Connect provider: oidc-provider from npm, run by oidc/provider.mjs.

# The tests of single sign-on also put nginx in front of the server.
oidc_missing_packages() {
  have node || echo nodejs
  have npm || echo npm
  have nginx || echo nginx-light
}

oidc_start() {
  local packages tls=()
  packages=$(npm_install oidc "$SCRIPTS/services/oidc")
  ! has_tls || tls=("$STACK/tls/server.pem" "$STACK/tls/server.key")
  ln -sfn "$packages/node_modules" "$1/node_modules"
  cp "$SCRIPTS/services/oidc/provider.mjs" "$1"
  spawn "$1/pid" "$1/log" node "$1/provider.mjs" "$(oidc_url)" "${tls[@]}"
}

oidc_answers() {
  if has_tls; then tls_answers oidc; else replies oidc 'GET /jwks HTTP/1.0\r\n\r\n' 'HTTP/1.1 200'; fi
}

oidc_url() { echo "$(scheme http)://127.0.0.1:$(port oidc)"; }
