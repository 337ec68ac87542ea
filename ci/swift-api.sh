#!/usr/bin/env bash
# Compares the public interface of the prepared Swift package with api/swift.txt. With --update, it records additions.
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=ci/swift-toolchain.sh
source ci/swift-toolchain.sh
need_swift
need python3 python3
export LC_ALL=C

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mapfile -t sources < <(find bindings/swift/Sources/Cushare -name '*.swift' | sort)
with_swift swiftc -typecheck -swift-version 6 -module-name Cushare -enable-library-evolution -wmo -suppress-warnings \
  -I bindings/swift/Sources/CushareFFI -emit-module-interface-path "$work/Cushare.swiftinterface" \
  -no-verify-emitted-module-interface "${sources[@]}"

# One declaration a line, named after its type, so that a line which goes missing is a break. The members that a
# conformance implies are left out.
sed -E 's/\b(Swift|Cushare|Foundation|FoundationEssentials|_Concurrency)\.//g; s/\b(public|final|nonisolated) //g
  s/@(_hasMissingDesignatedInitializers|objc) //g; s/@_implements\([^)]*\)\) //' "$work/Cushare.swiftinterface" |
  awk '
    /^(\/\/|#|import )|^ *(#|deinit$)/ { next }
    { sub(/^ +/, "") }
    property && $0 != "}" { property = property " " $0; next }
    property { print property " }"; property = ""; next }
    $0 == "}" { depth--; next }
    { line = (depth ? path[depth] ": " : "") $0 }
    /(^| )(var |subscript).*\{$/ { property = line; next }
    /\{$/ {
      match($0, /(class|struct|enum|protocol|extension) [A-Za-z0-9_.]+/)
      split(substr($0, RSTART, RLENGTH), words, " ")
      path[depth + 1] = (depth ? path[depth] "." : "") words[2]
      depth++
      if ($0 ~ /^extension [^:]*$/) next
      sub(/ \{$/, "", line)
    }
    { print line }
  ' | grep -Ev ': (func hash\(|var (hashValue|debugDescription)|static (func ==|var allCases)|typealias )|\{\}$' |
  sort -u >"$work/now"

python3 ci/compare-api.py api/swift.txt "$work/now" "$@"
