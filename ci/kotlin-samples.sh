#!/usr/bin/env bash
# Turns the samples in docs/kotlin.md, and those of the release, each into one Kotlin function and one Java method:
# ci/kotlin-samples.sh DIR. A sample with a title is a whole program, and goes to the file of that name.
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

out=${1:?usage: ci/kotlin-samples.sh DIR}
mkdir -p "$out"

# blocks PAGE LANGUAGE
blocks() {
  awk -v fence="\`\`\`$2" '/^```/ { inside = $0 == fence; next } inside' "$1"
}

# wrap PAGE LANGUAGE OPENING CLOSING
wrap() {
  echo "package cushare.samples;"
  blocks "$1" "$2" | grep '^import ' | sort -u
  echo "$3"
  blocks "$1" "$2" | grep -v '^import '
  echo "$4"
}

wrap docs/kotlin.md kotlin "fun kotlinSamples() {" "}" >"$out/KotlinSamples.kt"
wrap docs/kotlin.md java "public class JavaSamples { public static void run() {" "} }" >"$out/JavaSamples.java"
wrap tests/release/kotlin.md kotlin "fun releaseSamples() {" "}" >"$out/ReleaseSamples.kt"
wrap tests/release/kotlin.md java "public class ReleaseJava { public static void run() {" "} }" >"$out/ReleaseJava.java"

awk -F '"' -v out="$out" '/^```/ { file = $2; next } file { print >(out "/" file) }' docs/kotlin.md

# The example is built with the dependency that the page gives.
dependency=$(blocks docs/kotlin.md xml | tr -d ' \n')
[[ -n $dependency && $(tr -d ' \n' <examples/kotlin/pom.xml) == *"$dependency"* ]] ||
  fail "docs/kotlin.md and examples/kotlin/pom.xml name different dependencies"
