# shellcheck shell=bash
# Finds or installs Swift 6. Source it after common.sh, call need_swift, and run Swift's tools through with_swift.
#
# Debian 12 has no Swift, and Debian 13's needs a newer C library. So where there is no `swift` on PATH, Debian 13's
# packages are unpacked into a folder, and run in a chroot whose mounts are private to the command.

SWIFT_ROOT=$TOOLS/swift-trixie
SWIFT_REMEDY="install Swift 6 from https://www.swift.org/install and put it on PATH"

install_swift() {
  local work=$SWIFT_ROOT.partial mirror deb apt
  command -v apt-get >/dev/null || fail "Swift is missing: $SWIFT_REMEDY"
  need gpgv gpgv
  echo "Unpacking Debian's Swift into $SWIFT_ROOT (600 MB to download, 2.6 GB on disk)" >&2
  rm -rf "$work"
  mkdir -p "$work"/{lists/partial,cache/archives/partial,empty,root}
  : >"$work/status"
  # shellcheck disable=SC2016 # These are apt's fields, not the shell's.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
    awk '$2 ~ /^(bookworm|trixie)$/ && !found++ { print $1 }')
  [ -n "$mirror" ] || fail "Swift is missing, and apt has no Debian mirror: $SWIFT_REMEDY"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/sources.list"
  apt=(apt-get -qq -o Dir::Etc::sourcelist="$work/sources.list" -o Dir::Etc::sourceparts="$work/empty"
    -o Dir::State::lists="$work/lists" -o Dir::State::status="$work/status" -o Dir::Cache="$work/cache"
    -o APT::Sandbox::User=root -o Acquire::Retries=3)
  {
    "${apt[@]}" update && "${apt[@]}" install -y --download-only --no-install-recommends \
      swiftlang swiftlang-dev bash coreutils dash base-files g++ git
  } >&2 || fail "could not download Swift: $SWIFT_REMEDY"
  for deb in "$work"/cache/archives/*.deb; do dpkg-deb -x "$deb" "$work/root"; done
  mv "$work/root" "$SWIFT_ROOT"
  rm -rf "$work"
}

need_swift() {
  if type -P swift >/dev/null; then
    command swift --version 2>&1 | grep -Eq 'Swift version ([6-9]|[1-9][0-9])\.' || fail "Swift is too old: $SWIFT_REMEDY"
    return
  fi
  (
    flock 9
    [ -d "$SWIFT_ROOT" ] || install_swift
    # Rust links with cc, which only a package's install script would make.
    ln -sf gcc "$SWIFT_ROOT/usr/bin/cc"
  ) 9>"$SWIFT_ROOT.lock"
  with_swift true || fail "Debian's Swift needs a mount namespace, which was refused: $SWIFT_REMEDY"
}

# Runs a command in this folder with Swift on PATH. It sees the checkout, the tools, Rust and temporary files, and what
# loading a model by name needs: the Hub's cache, and this machine's name servers and certificates.
with_swift() {
  if type -P swift >/dev/null; then
    command "$@"
    return
  fi
  local hub_home=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}
  local hub_cache=${HF_HUB_CACHE:-$hub_home/hub}
  mkdir -p "$hub_cache"
  local shared=(/dev /proc /tmp "${TMPDIR:-}" "$ROOT" "$TOOLS" "${CUSHARE_TEST_MODELS:-}"
    "${CARGO_HOME:-$HOME/.cargo}" "${RUSTUP_HOME:-$HOME/.rustup}" "$hub_home" "$hub_cache"
    /etc/{hosts,resolv.conf,ssl} /usr/{,local/}share/ca-certificates "${SSL_CERT_DIR:-}" "${SSL_CERT_FILE:-}")
  local unshare=(unshare --mount --propagation private)
  [ "$(id -u)" = 0 ] || unshare+=(--map-root-user)
  # shellcheck disable=SC2016 # The inner shell expands these.
  "${unshare[@]}" bash -ec '
    root=$1 count=$2
    for path in "${@:3:count}"; do
      if [ -d "$path" ]; then
        mkdir -p "$root$path"
      elif [ -f "$path" ]; then
        [ -e "$root$path" ] || install -D /dev/null "$root$path"
      else
        continue
      fi
      mount --rbind "$path" "$root$path"
    done
    shift $((2 + count))
    PATH=$PATH:/usr/sbin exec chroot "$root" /usr/bin/env -C "$PWD" PATH=/usr/libexec/swift/bin:/usr/bin "$@"
  ' - "$SWIFT_ROOT" "${#shared[@]}" "${shared[@]}" "$@"
}
