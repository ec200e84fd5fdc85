#!/usr/bin/env bash
# Run as root: installs packages without their system services starting, now or at the next boot.
set -euo pipefail

# Keep an existing policy, which the administrator may have written.
policy=/usr/sbin/policy-rc.d
if [[ ! -e $policy && ! -L $policy ]]; then
  trap 'rm -f "$policy"' EXIT
  printf '#!/bin/sh\nexit 101\n' >"$policy"
  chmod +x "$policy"
fi

new_units=()
for unit in {mariadb,postgresql,pgbouncer,rabbitmq-server,redis-server,epmd,prometheus,nginx}.service \
  {mariadb,mariadb-extra,epmd}.socket; do
  [[ -e /lib/systemd/system/$unit ]] || new_units+=("$unit")
done

export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
# Ignore a broken third-party source. If the package lists are unusable, the install fails anyway.
apt-get update -qq || true
# --no-remove: MariaDB conflicts with an installed MySQL, which apt would otherwise uninstall.
apt-get install -qq --no-install-recommends --no-remove -o DPkg::Lock::Timeout=120 "$@"

command -v systemctl >/dev/null || exit 0
for unit in "${new_units[@]}"; do
  [[ -e /lib/systemd/system/$unit ]] || continue
  systemctl --quiet disable "$unit"
  [[ ! -d /run/systemd/system ]] || systemctl stop "$unit"
done
