#!/usr/bin/env bash
# Turns the samples in docs/kotlin.md into one Kotlin function and one Java method: ci/kotlin-samples.sh DIR
# A sample with a title is a whole program, and goes to the file of that name.
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

out=${1:?usage: ci/kotlin-samples.sh DIR}
mkdir -p "$out"

blocks() {
  awk -v fence="\`\`\`$1" '/^```/ { inside = $0 == fence; next } inside' docs/kotlin.md
}

# wrap LANGUAGE OPENING CLOSING
wrap() {
  echo "package cushare.samples;"
  blocks "$1" | grep '^import ' | sort -u
  echo "$2"
  blocks "$1" | grep -v '^import '
  echo "$3"
}

wrap kotlin "fun kotlinSamples() {" "}" >"$out/KotlinSamples.kt"
wrap java "public class JavaSamples { public static void run() {" "} }" >"$out/JavaSamples.java"

awk -F '"' -v out="$out" '/^```/ { file = $2; next } file { print >(out "/" file) }' docs/kotlin.md

# The example is built with the dependency that the page gives.
dependency=$(blocks xml | tr -d ' \n')
[[ -n $dependency && $(tr -d ' \n' <examples/kotlin/pom.xml) == *"$dependency"* ]] ||
  fail "docs/kotlin.md and examples/kotlin/pom.xml name different dependencies"
