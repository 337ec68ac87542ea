"""How ONNX Runtime's library is found and set up, and what is said when it is missing."""

import re
import subprocess

import pytest

from onnx_support import TINY, wheel_folder, with_onnxruntime
from support import python

LOAD_TINY = f"import cushare; cushare.Pipeline.from_onnx(cushare.Context.primary(0), {str(TINY)!r})"


def test_the_wheels_library_is_found_without_importing_it():
    environment = {"PYTHONPATH": with_onnxruntime(), "CUSHARE_ONNXRUNTIME": ""}
    result = python("-c", f"{LOAD_TINY}; import sys; assert 'onnxruntime' not in sys.modules", **environment)
    assert result.returncode == 0, result.stderr
    report = python("-m", "cushare", "doctor", **environment).stdout
    assert re.search(rf"^onnxruntime +ok +{re.escape(str(wheel_folder()))}/capi/.*version 1\.", report, re.MULTILINE)


@pytest.mark.simulator
@pytest.mark.parametrize(("chosen", "seen"), [(None, "1"), ("true", "true")])
def test_telemetry_is_turned_off_unless_the_user_has_chosen(chosen, seen):
    choose = "del os.environ[name]" if chosen is None else f"os.environ[name] = {chosen!r}"
    program = f"""if True:
        import ctypes, os
        name = "ORT_DISABLE_TELEMETRY"
        {choose}
        import cushare
        cushare.diagnose_onnxruntime()
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        print(getenv(name.encode()).decode())
    """
    # No library is there, so none could report anything if this failed.
    result = python("-c", program, ORT_DISABLE_TELEMETRY="1", CUSHARE_ONNXRUNTIME="/no/such/libonnxruntime.so")
    assert result.stdout.strip() == seen, result.stderr


OLD_LIBRARY = """
    static const void* no_api(unsigned version) { return 0; }
    static const char* version(void) { return "1.2.3"; }
    static const struct { const void* (*api)(unsigned); const char* (*version)(void); } base = {no_api, version};
    const void* OrtGetApiBase(void) { return &base; }
"""


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("source", "complaint"),
    [(None, "libonnxruntime.so"), ("int other;", "another library"), (OLD_LIBRARY, "1.2.3, which is too old")],
    ids=["missing", "another", "old"],
)
def test_a_missing_or_old_library_is_an_error_with_its_remedy(tmp_path, source, complaint):
    library = tmp_path / "libonnxruntime.so"
    if source is not None:
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    error = python("-c", LOAD_TINY, CUSHARE_ONNXRUNTIME=str(library)).stderr.splitlines()[-1]
    assert "NotFoundError" in error and complaint in error and "pip install onnxruntime" in error
    doctor = python("-m", "cushare", "doctor", CUSHARE_ONNXRUNTIME=str(library))
    assert doctor.returncode == 0
    assert re.search(r"^onnxruntime +PROBLEM .*\n +remedy .*pip install onnxruntime", doctor.stdout, re.MULTILINE)
