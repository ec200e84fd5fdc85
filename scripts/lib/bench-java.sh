#!/usr/bin/env bash
# Installs what the benchmark's Java programs need, and builds one module of bench/pom.xml.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail

SCRIPTS=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
source "$SCRIPTS/lib/stack.sh"
source "$SCRIPTS/lib/clients.sh"

FLAVOR=debian install_missing java
maven_on "$SCRIPTS/../bench/pom.xml" --quiet -Dquick -Dmaven.test.skip \
  --projects "$1" --also-make package
