# shellcheck shell=bash
# Builds the wheel and installs it in a virtual environment, which it puts on PATH. Source it.
# It sets VENV, WHEEL, and PYTHON_TARGET (cargo's folder).
# For the tests, the same build gives the library that Kotlin and Swift load. With WHEEL_PROFILE set to one of cargo's
# profiles, it builds only the wheel, which then lacks UniFFI, as a user's does.

# shellcheck source=ci/python-venvs.sh
source "$(dirname "${BASH_SOURCE[0]}")/python-venvs.sh"
need_rust
need unzip unzip

# A folder of its own: the wheel has other settings than a plain release build, and each would undo the other.
PYTHON_TARGET=$TARGET/python

# The tests that need the second environment's packages. ci/test-examples runs them, and ci/test-python the rest.
# shellcheck disable=SC2034
MODEL_TESTS=(tests/python/test_{architectures,callers_benchmark,encoder_shapes,examples,torch_calls,torch_tracking}.py
  tests/python/test_{langchain,onnx,transformers}*.py)

# Writes UniFFI's stock Python bindings and their library, for tests/python/test_stock.py: build_stock DIR
build_stock() {
  cargo run --quiet --package cushare-bindgen -- generate src/cushare.udl --language python --no-format --out-dir "$1"
  cp "$WHEELS_LIBRARY" "$1/"
}

# Prepares for pip's build of another copy of the project, which checks that an install works and not how fast it is.
# Under FOLDER, cargo leaves our crates unoptimised, and FOLDER/target has their dependencies built:
# prepare_quick_build FOLDER
prepare_quick_build() {
  mkdir -p "$1/.cargo" "$1/target"
  cp -a "$PYTHON_TARGET/release" "$1/target"
  printf '[profile.release.package.%s]\nopt-level = 0\n' cushare cushare-{python,server} >"$1/.cargo/config.toml"
}

# Replaces the package in the environment that VENV names: reinstall_wheel FILE
reinstall_wheel() {
  "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check --force-reinstall --no-deps "$1"
}

install_wheel() {
  local log=$ROOT/build/python/maturin.log made=$ROOT/build/python/new-wheel flags=(--release --features cushare/uniffi)
  [ -z "${WHEEL_PROFILE:-}" ] || flags=(--profile "$WHEEL_PROFILE")
  [ -e "$VENV/installed" ] || make_venv "$VENV"
  need_packages 'maturin>=1.16,<2' 'numpy>=1.23'
  rm -rf "$made"
  CARGO_TARGET_DIR=$PYTHON_TARGET "$VENV/bin/maturin" build "${flags[@]}" --interpreter "$VENV/bin/python" --out "$made" \
    >"$log" 2>&1 || { cat "$log" >&2 && fail "the wheel did not build"; }
  [ -n "${WHEEL_PROFILE:-}" ] || install -C "$PYTHON_TARGET/release/deps/libcushare.so" "$WHEELS_LIBRARY"
  # Another script may be running tests here, so the same code is not installed again. No two wheels are identical,
  # since the bill of materials has the time of the build.
  unzip -p "$made"/*.whl '*.dist-info/RECORD' | grep -v /sboms/ >"$made/hashes"
  if ! cmp -s "$made/hashes" "$VENV/wheel/hashes"; then
    reinstall_wheel "$made"/*.whl >&2
    rm -rf "$VENV/wheel"
    mv "$made" "$VENV/wheel"
  fi
}

mkdir -p "$ROOT/build/python"
(
  flock 9
  share_simulator
  install_wheel
) 9>"$ROOT/build/python/lock"
# shellcheck disable=SC2034
WHEEL=$(echo "$VENV"/wheel/*.whl)
export PATH=$VENV/bin:$PATH
