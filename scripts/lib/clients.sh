# shellcheck shell=bash
# Builds the Java and Python clients, and the programs that tests start, from the working tree.
# shellcheck source-path=SCRIPTDIR

source "$SCRIPTS/lib/python.sh"

# maven_on POM ARGUMENT...: a build is over before the JVM's optimizing compiler would pay off.
maven_on() {
  MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${MAVEN_OPTS:-}" \
    mvn --batch-mode --no-transfer-progress --file "$@"
}

# maven ARGUMENT...: runs Maven on all the Java in the repository.
maven() { maven_on "$SCRIPTS/../tests/java/pom.xml" -Dquick "$@"; }

# Exports TASKBELL_TEST_PYTHON. Call it after `install_missing java python`, while cargo builds.
build_clients() {
  begin maven maven --quiet -DskipTests package
  TASKBELL_TEST_PYTHON=$(python_with test tests/requirements.txt)/python
  export TASKBELL_TEST_PYTHON
  "$TASKBELL_TEST_PYTHON" -m pip install --quiet --disable-pip-version-check --no-build-isolation \
    --no-index ./clients/python || fail "could not install clients/python"
  finish maven || fail "could not build the Java modules"
}
