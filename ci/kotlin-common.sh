# shellcheck shell=bash
# Set-up shared by the Kotlin scripts. Source it after common.sh.

need javac openjdk-17-jdk-headless
need mvn maven
export DO_NOT_TRACK=1 ORT_DISABLE_TELEMETRY=1

maven() {
  # A build is too short to repay the optimising compiler. Kotlin's daemon may not answer in time on a busy machine.
  MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djansi.noreset=true ${MAVEN_OPTS:-}" \
    mvn --batch-mode --quiet -Dkotlin.compiler.daemon=false "$@"
}

# Prints the feature version of the JDK in a folder, or 0.
jdk_version() {
  if [ -x "$1/bin/jlink" ] && [ -f "$1/release" ]; then sed -n 's/^JAVA_VERSION="\([0-9]*\).*/\1/p' "$1/release"; else echo 0; fi
}

# Prints the folder of a JDK of this feature version, and installs one if it must: find_jdk VERSION
find_jdk() {
  local attempt folder variable=CUSHARE_JDK_$1
  for attempt in find install; do
    if [ "$attempt" = install ] && command -v micromamba >/dev/null; then
      micromamba create --quiet --yes --prefix "$TOOLS/jdk$1" --channel conda-forge "openjdk=$1" >&2
    elif [ "$attempt" = install ]; then
      (need no-such-jdk "openjdk-$1-jdk-headless") 2>/dev/null || true
    fi
    for folder in "${!variable:-}" "${JAVA_HOME:-}" /usr/lib/jvm/* "$TOOLS/jdk$1/lib/jvm"; do
      if [ "$(jdk_version "$folder")" = "$1" ]; then echo "$folder" && return; fi
    done
  done
  fail "JDK $1 is missing: install it, and set $variable to its folder"
}

# Builds the jar and installs it in the local Maven repository.
install_jar() {
  rm -rf bindings/kotlin/target
  maven --file bindings/kotlin install
}

# Builds the suite and the benchmark against the installed jar, and sets SUITE to their class path.
build_suite() {
  rm -rf tests/kotlin/target
  ci/kotlin-samples.sh tests/kotlin/target/samples
  maven --file tests/kotlin compile
  # shellcheck disable=SC2034 # read by the scripts that source this one
  SUITE="$ROOT/tests/kotlin/target/classes:$ROOT/tests/kotlin/target/dependency/*"
}
