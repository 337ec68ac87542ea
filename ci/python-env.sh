# shellcheck shell=bash
# Builds the wheel and installs it in a virtual environment, which it puts on PATH. Source it.
# It sets VENV, WHEEL, and PYTHON_TARGET (cargo's folder). CUSHARE_PYTHON chooses the interpreter.
# The same build gives the library that Kotlin and Swift load, unless AS_SHIPPED is set: users' wheels lack UniFFI.

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
need_rust
share_simulator
need python3 python3 python3-venv

base_python=${CUSHARE_PYTHON:-python3}
VENV=$ROOT/build/python/venv-$("$base_python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
# A folder of its own: the core has other features here than in libcushare.so, and each build would undo the other.
PYTHON_TARGET=$TARGET/python

# The tests that need the second environment's packages. ci/test-examples runs them, and ci/test-python the rest.
# shellcheck disable=SC2034
MODEL_TESTS=(tests/python/test_{architectures,callers_benchmark,examples,torch_calls,torch_tracking}.py
  tests/python/test_{langchain,onnx,transformers}*.py)

# Makes a virtual environment: make_venv DIR
make_venv() {
  "$base_python" -c 'import ensurepip' 2>/dev/null || need python3-venv python3-venv
  "$base_python" -m venv --clear "$1"
}

# Installs packages in the environment, unless this was done before: need_packages REQUIREMENT...
need_packages() {
  grep -qxF -- "$*" "$VENV/installed" 2>/dev/null && return
  "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
  echo "$*" >>"$VENV/installed"
}

# Writes UniFFI's stock Python bindings and their library, for tests/python/test_stock.py: build_stock DIR
build_stock() {
  cargo run --quiet --package cushare-bindgen -- generate src/cushare.udl --language python --no-format --out-dir "$1"
  cp "$WHEELS_LIBRARY" "$1/"
}

# Moves to a second environment, with the wheel, PyTorch and the libraries for models: about 3 GB. The first stays
# without them, so that the package's suite shows that it needs none.
use_models_venv() {
  export ORT_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1
  VENV=$VENV-examples
  [ -e "$VENV/installed" ] || make_venv "$VENV"
  need_packages --no-compile 'torch==2.11.*' 'transformers==5.17.*' 'sentence-transformers==6.0.*' 'ray==2.61.*' \
    pytest pytest-timeout 'ruff==0.17.*' 'mypy==2.5.*'
  need_packages --no-compile 'onnx==1.23.1' 'onnxruntime==1.32.*' 'onnxscript==0.7.*'
  need_packages --no-compile 'torchvision==0.26.*'
  export PATH=$VENV/bin:$PATH
  python -m pip install --quiet --disable-pip-version-check --force-reinstall --no-deps "$WHEEL"
}

install_wheel() {
  local log=$ROOT/build/python/maturin.log made=$ROOT/build/python/new-wheel features=(--features cushare/uniffi)
  [ -z "${AS_SHIPPED:-}" ] || features=()
  [ -e "$VENV/installed" ] || make_venv "$VENV"
  need_packages 'maturin>=1.16,<2' 'numpy>=1.23'
  rm -rf "$made"
  CARGO_TARGET_DIR=$PYTHON_TARGET "$VENV/bin/maturin" build --release --interpreter "$VENV/bin/python" --out "$made" \
    "${features[@]}" >"$log" 2>&1 || { cat "$log" >&2 && fail "the wheel did not build"; }
  [ -n "${AS_SHIPPED:-}" ] || install -C "$PYTHON_TARGET/release/deps/libcushare.so" "$WHEELS_LIBRARY"
  if ! diff -rq "$made" "$VENV/wheel" >/dev/null 2>&1; then
    "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check --force-reinstall --no-deps "$made"/*.whl >&2
    rm -rf "$VENV/wheel"
    mv "$made" "$VENV/wheel"
  fi
}

mkdir -p "$ROOT/build/python"
(
  flock 9
  install_wheel
) 9>"$ROOT/build/python/lock"
# shellcheck disable=SC2034
WHEEL=$(echo "$VENV"/wheel/*.whl)
export PATH=$VENV/bin:$PATH
