#!/usr/bin/env bash
# Writes the generated Kotlin and the native library under DIR. Maven runs this: ci/kotlin-generate.sh DIR
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

out=${1:?usage: ci/kotlin-generate.sh DIR}
need_rust

# JNA looks for a library in the jar under the platform's name.
case "$(uname -sm)" in
  "Linux x86_64") platform=linux-x86-64 ;;
  "Linux aarch64") platform=linux-aarch64 ;;
  *) fail "the Kotlin SDK builds on 64-bit Linux, and this is $(uname -sm)" ;;
esac

cargo run --quiet --package cushare-generator -- kotlin "$out/kotlin"

# The tests name one that they have built already.
[ -n "${CUSHARE_BUILT_LIBRARY:-}" ] || cargo build --quiet --release --package cushare --features uniffi
install -D "${CUSHARE_BUILT_LIBRARY:-$TARGET/release/libcushare.so}" "$out/resources/$platform/libcushare.so"
