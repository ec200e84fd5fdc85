# shellcheck shell=bash
# The part `java` of scripts/check-release.

SPRING_SECTION="A service in Spring Boot"

# Builds the README's Spring service with the README's commands, and runs it on `taskbell dev`.
check_java() {
  local taskbell=${TASKBELL_TEST_SERVER:-} commands
  if [[ -z $taskbell ]]; then
    install_into java --locked --path "$CLONE/server"
    taskbell=$SCRATCH/java/bin/taskbell
  fi
  install_missing java
  # An empty repository leaves the user's alone, and has no earlier build that could hide a fault.
  local -x MAVEN_OPTS="-Dmaven.repo.local=$SCRATCH/m2 ${MAVEN_OPTS:-}"

  mkdir shop && cd shop || return
  write_readme_file xml
  write_readme_file properties
  write_readme_file java
  mapfile -t commands < <(readme_block sh "$SPRING_SECTION")
  bash -c "${commands[0]}"
  check_jars

  start dev "Taskbell is running" "$taskbell" dev --listen 127.0.0.1:0 --database "$CLONE/taskbell-dev.db"
  local -x TASKBELL_URL TASKBELL_TOKEN
  eval "$(grep -o 'export TASKBELL_URL=.*' "$SCRATCH/dev.log")"
  # Only the port differs from the README, since the default one may be in use.
  sed -i "s|127.0.0.1:8420|${TASKBELL_URL#http://}|" src/main/resources/application.properties
  start shop "closing order 1" bash -c "${commands[1]}"
  until_true shop order_is_closed
  stop_programs TERM

  check_gradle
  cd "$SCRATCH" || return
}

# write_readme_file LANGUAGE: saves that block at the path that its first line gives in a comment.
write_readme_file() {
  local block path
  block=$(readme_block "$1" "$SPRING_SECTION")
  read -r _ path _ <<<"$block"
  mkdir -p "$(dirname "$path")"
  echo "$block" >"$path"
}

order_is_closed() {
  sqlite3 "$CLONE/taskbell-dev.db" "SELECT state, outcome FROM orders, TaskHistory
    WHERE type = 'order.close'" | grep -x 'closed|succeeded'
}

check_jars() {
  local module jar
  for module in taskbell taskbell-test taskbell-spring-boot-starter; do
    jar=$SCRATCH/m2/io/taskbell/$module/$(java_version)/$module-$(java_version)
    jar_has "$jar.jar" '\.class' META-INF/LICENSE-{MIT,APACHE}
    jar_has "$jar-sources.jar" '\.java' META-INF/LICENSE-{MIT,APACHE}
    jar_has "$jar-javadoc.jar" 'package-summary\.html' LICENSE-{MIT,APACHE}
  done
}

# The Java modules have the workspace's version.
java_version() { sed -n 's/^version = "\(.*\)"/\1/p' "$CLONE/Cargo.toml"; }

# jar_has JAR PATTERN...: each pattern must match the end of an entry's name.
jar_has() {
  local entries pattern
  entries=$(jar --list --file "$1")
  for pattern in "${@:2}"; do
    grep -q "$pattern\$" <<<"$entries" || fail "${1##*/} has no $pattern"
  done
}

# Compiles the README's service with Gradle, against the installed starter.
check_gradle() {
  local gradle=gradle boot
  if ! have gradle; then
    have micromamba || { say "Not checked: Gradle. It needs gradle or micromamba." && return; }
    conda_install gradle gradle
    gradle=$CACHE/gradle/bin/gradle
  fi
  boot=$(sed -n 's|.*starter-parent</artifactId><version>\([^<]*\).*|\1|p' pom.xml)
  touch settings.gradle
  cat >build.gradle <<GRADLE
plugins { id 'java' }
repositories {
  mavenLocal { content { includeGroup 'io.taskbell' } }
  mavenCentral()
}
dependencies {
  implementation 'io.taskbell:taskbell-spring-boot-starter:$(java_version)'
  implementation 'org.springframework.boot:spring-boot-starter-jdbc:$boot'
}
GRADLE
  "$gradle" --no-daemon --gradle-user-home "$SCRATCH/gradle" "-Dmaven.repo.local=$SCRATCH/m2" compileJava
}
