# shellcheck shell=bash
# Makes Python's virtual environments, and sets VENV to the first. Source it. CUSHARE_PYTHON chooses the interpreter.

# shellcheck source=ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
need python3 python3 python3-venv

base_python=${CUSHARE_PYTHON:-python3}
VENV=$ROOT/build/python/venv-$("$base_python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
# The tests start many processes, and with no bytecode each takes half a minute to import PyTorch and transformers.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$ROOT/build/python/bytecode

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

# Moves to a second environment, with PyTorch and the libraries for models: about 3 GB. The first stays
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
}
