# shellcheck shell=bash
# Set-up shared by the scripts in this folder. Source it; it moves to the top of the checkout.

set -euo pipefail
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$ROOT"

# Toolchains are kept outside the checkout, so that every clone shares them.
TOOLS=${CUSHARE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/cushare-tools}
# shellcheck disable=SC2034 # The scripts that source this one read it.
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
WHEELS_LIBRARY=$ROOT/build/python/libcushare.so
mkdir -p "$TOOLS" "$ROOT/build"

fail() {
  echo "error: $*" >&2
  exit 1
}

# Runs a command that makes a path, unless that is there or another script is making it: make_once PATH COMMAND...
make_once() (
  exec 9>"$TOOLS/$(cksum <<<"$1" | cut -d ' ' -f 1).lock"
  flock 9
  [ -e "$1" ] || "${@:2}" >&2 9>&-
)

# Installs Debian packages unless the command is there: need COMMAND PACKAGE...
need() {
  local command=$1 sudo=()
  shift
  command -v "$command" >/dev/null && return
  command -v apt-get >/dev/null || fail "$command is missing: install $*"
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  local apt=(flock "$TOOLS/apt.lock" "${sudo[@]}" apt-get -qq)
  { "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "$@"; } >&2 ||
    fail "$command is missing: install $*"
}

need_rust() {
  [ ! -d "$HOME/.cargo/bin" ] || PATH=$PATH:$HOME/.cargo/bin
  command -v cargo >/dev/null || fail "Rust 1.95 or later is missing: install it from https://rustup.rs"
  need cc gcc libc6-dev
}

# Lets every build of the core embed one build of the simulator, which takes longer than most of them.
# The folder is for today's source, so the variable must not reach a contributor's shell, where that source may change.
share_simulator() {
  local version
  version=$({ rustc --version && find build.rs sim/src -type f | sort | xargs sha256sum; } | sha256sum | cut -c -16)
  export CUSHARE_SIMULATOR_CACHE=$ROOT/build/simulator/$version
}

# Installs NVIDIA's wheels in a folder, unless it is there: install_wheels FOLDER REQUIREMENT...
install_wheels() {
  need python3 python3 python3-pip python3-venv
  make_once "$1/nvidia" python3 -m pip install -q --target "$1" "${@:2}"
}

# Sets CUSHARE_NVRTC to the NVRTC library from NVIDIA's wheel, with the headers beside it, unless it is set.
need_nvrtc() {
  if [ -z "${CUSHARE_NVRTC:-}" ]; then
    install_wheels "$TOOLS/cuda-13.0" nvidia-cuda-{nvrtc,runtime,cccl,crt}'==13.0.*'
    export CUSHARE_NVRTC=$TOOLS/cuda-13.0/nvidia/cu13/lib/libnvrtc.so.13
  fi
}

# Sets CUSHARE_TEST_NVRTC_12 to the NVRTC library from the last of NVIDIA's wheels for CUDA 12.
need_nvrtc_12() {
  install_wheels "$TOOLS/cuda-12.9" nvidia-cuda-{nvrtc,runtime,cccl,nvcc}'-cu12==12.9.*'
  export CUSHARE_TEST_NVRTC_12=$TOOLS/cuda-12.9/nvidia/cuda_nvrtc/lib/libnvrtc.so.12
}

# Sets CUSHARE_NVRTC to that of CUDA 12.4. A driver reads no PTX that is newer than itself, and the oldest that the SDK
# supports came with that version.
need_oldest_nvrtc() {
  install_wheels "$TOOLS/cuda-12.4" 'nvidia-cuda-nvrtc-cu12==12.4.127'
  export LD_LIBRARY_PATH=$TOOLS/cuda-12.4/nvidia/cuda_nvrtc/lib
  export CUSHARE_NVRTC=$LD_LIBRARY_PATH/libnvrtc.so.12
}

# Sets CUSHARE_ONNXRUNTIME to the C library from ONNX Runtime's wheel, unless it is set.
need_onnxruntime() {
  local folder=$TOOLS/onnxruntime-1.32
  export ORT_DISABLE_TELEMETRY=1
  if [ -z "${CUSHARE_ONNXRUNTIME:-}" ]; then
    need python3 python3 python3-pip python3-venv
    make_once "$folder/onnxruntime" python3 -m pip install -q --no-deps --target "$folder" 'onnxruntime==1.32.*'
    CUSHARE_ONNXRUNTIME=$(echo "$folder"/onnxruntime/capi/libonnxruntime.so.1.*)
    export CUSHARE_ONNXRUNTIME
  fi
}

# Sets CUSHARE_TEST_MODELS to a folder that ci/make-test-models has filled, unless it is set.
need_models() {
  if [ -z "${CUSHARE_TEST_MODELS:-}" ]; then
    # The number rises when the folder's contents change.
    export CUSHARE_TEST_MODELS=$TOOLS/test-models-4
    make_once "$CUSHARE_TEST_MODELS/expected.txt" ci/make-test-models "$CUSHARE_TEST_MODELS"
  fi
  # The tiny models have a variable of their own, since a GPU bundle holds them and none of the rest.
  export CUSHARE_TEST_FOLDERS=$CUSHARE_TEST_MODELS/folders
}

# Makes a folder with the tiny models that Rust's, Kotlin's and Swift's suites open: copy_test_folders FOLDER
copy_test_folders() {
  need_models
  mkdir "$1"
  cp -rL "$CUSHARE_TEST_FOLDERS"/{mean_pooling,unicode_text,prompt_by_default,rerank_token_types} \
    "$CUSHARE_TEST_FOLDERS"/{classify_label_order,classify_tokens} "$1"
}

# Puts MiniLM's published ONNX file where the guides' `hf download` line would: link_onnx_minilm FOLDER
link_onnx_minilm() {
  mkdir "$1/onnx"
  ln -s "$CUSHARE_TEST_MODELS/xenova-minilm.onnx" "$1/onnx/model.onnx"
}

# Has Kotlin's and Swift's builds take the library that is built with the wheel, so that the core is optimised only once.
share_wheels_library() {
  bash ci/python-env.sh
  export CUSHARE_BUILT_LIBRARY=$WHEELS_LIBRARY
}

# Builds optimised tests or benchmarks, and copies each under its target's name: copy_rust_programs FOLDER TARGET_FLAG...
copy_rust_programs() {
  need python3 python3
  # A folder of its own: the core has other features here than in libcushare.so, and each build would undo the other.
  CARGO_TARGET_DIR=$TARGET/rust cargo test --quiet --release --no-run --package cushare "${@:2}" \
    --message-format json-render-diagnostics | python3 -c '
import json, shutil, sys
for artifact in map(json.loads, sys.stdin):
    if artifact.get("executable"):
        shutil.copy(artifact["executable"], sys.argv[1] + "/" + artifact["target"]["name"])
' "$1"
}

# Calls the script's functions that are named, or all of them: run_parts "PART..." [PART... | suite NAME]
run_parts() {
  local known=$1 part parts=("${@:2}")
  if [ $# = 3 ] && [ "$2" = suite ] && [[ " $known " != *" $3 "* ]]; then
    suite "$3"
    return
  fi
  [ $# -gt 1 ] || read -ra parts <<<"$known"
  for part in "${parts[@]}"; do
    [[ " $known " == *" $part "* ]] || fail "there is no part \`$part\`: choose from ${known// /, }"
  done
  for part in "${parts[@]}"; do "$part"; done
}

# Prints a page's samples in one language, from the given one to the last given: samples PAGE LANGUAGE FIRST [LAST]
samples() {
  awk -v fence='```'"$2" -v first="$3" -v last="${4:-1000}" '
    /^```/ { inside = $1 == fence && ++count >= first && count <= last; next }
    inside' "$ROOT/$1"
}

# Runs the line of a guide that matches, as written, in a folder: run_guide_line PAGE PATTERN FOLDER
# Where the line says /path/to/clone, it gets a clone of the last commit.
run_guide_line() {
  local line
  line=$(grep -m 1 -- "$2" "$1") || fail "$1 has no line that matches $2"
  clone_last_commit "$3/clone"
  (cd "$3" && eval "${line//\/path\/to\/clone/$3/clone}")
}

# Makes a repository whose branch `main` is the last commit: clone_last_commit FOLDER
clone_last_commit() {
  git clone --quiet --no-checkout "$ROOT" "$1"
  git -C "$1" checkout --quiet -B main "$(git rev-parse HEAD)"
}
