"""CUDA C as people write it: its headers, its files and its C++ names."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import cushare
from support import HERE, KERNELS, python, values

C_HEADERS = "assert.h float.h inttypes.h limits.h math.h stdbool.h stddef.h stdint.h stdio.h stdlib.h string.h time.h"
CPP_HEADERS = "algorithm cassert cfloat climits cmath cstddef cstdint cstdio cstdlib cstring limits type_traits utility"
NVIDIAS = "cuda_fp16.h cuda_bf16.h cooperative_groups.h cuda_runtime.h cuda.h cuda/std/cmath cuda/atomic cub/cub.cuh"
OVERLOADS = """
__global__ void put(int* out) { *out = 1; }
__global__ void put(float* out) { *(int*)out = 2; }
namespace outer { namespace inner { __global__ void deep(int* out) { *out = 3; } } }
namespace { __global__ void hidden(int* out) { *out = 4; } }
template <class T, int N> __global__ void sized(int* out) { *out = sizeof(T) * N; }
template __global__ void sized<char, 5>(int*);
typedef char byte;
"""


def result_of(ctx, kernel):
    out = ctx.upload(np.int32([-1]))
    kernel.launch(1, 1, out)
    return values(out)[0]


def evaluate(ctx, prelude, expression, options=()):
    source = f'{prelude}\nextern "C" __global__ void k(int* out) {{ *out = {expression}; }}'
    return result_of(ctx, ctx.compile(source, options).kernel("k"))


def including(names):
    return "".join(f"#include <{name}>\n" for name in names.split())


@pytest.mark.parametrize(
    "order", [(C_HEADERS, CPP_HEADERS, NVIDIAS), (NVIDIAS, CPP_HEADERS, C_HEADERS)], ids=["c", "cuda"]
)
def test_the_usual_headers_go_together_in_either_order(ctx, order):
    expression = "sizeof(std::int64_t) + std::max(1, 2) + std::sqrt(4.0f) + (INFINITY > FLT_MAX) + isnan(NAN)"
    assert evaluate(ctx, including(" ".join(order)), expression) == 14


def test_the_c_librarys_constants_are_right(ctx):
    expected = {
        "FLT_MAX": np.finfo("f4").max,
        "FLT_MIN": np.finfo("f4").tiny,
        "FLT_EPSILON": np.finfo("f4").eps,
        "DBL_MAX": np.finfo("f8").max,
        "DBL_MIN": np.finfo("f8").tiny,
        "DBL_EPSILON": np.finfo("f8").eps,
        "INFINITY": np.inf,
        "HUGE_VAL": np.inf,
        "M_PI": np.pi,
        "M_E": np.e,
        "M_SQRT2": 2**0.5,
        "M_LN2": np.log(2),
        "INT_MIN": -(2**31),
        "UINT_MAX": 2**32 - 1,
        "INT64_MIN": -(2**63),
        "SIZE_MAX": 2.0**64,
        "offsetof(float4, z)": 8,
    }
    table = f"__device__ double table[] = {{{', '.join(f'(double){name}' for name in expected)}}};"
    found = ctx.compile(including(C_HEADERS) + table).variable("table").download(np.empty(len(expected)))
    assert dict(zip(expected, found, strict=True)) == expected


def test_a_source_may_define_what_a_header_would(ctx):
    assert evaluate(ctx, "typedef long int64_t; __device__ int M_PI() { return 3; }", "M_PI()") == 3


def test_the_users_own_standard_header_comes_first(ctx, tmp_path):
    (tmp_path / "math.h").write_text("#define M_PI 4\n")
    assert evaluate(ctx, "#include <math.h>", "M_PI", [f"-I{tmp_path}"]) == 4


def test_the_platform_is_named_as_under_nvcc(ctx):
    prelude = """
        #if !defined(__linux__) || !defined(__unix__) || __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
        #error unknown platform
        #endif
        #include <unistd.h>
        #include <sys/time.h>"""
    assert evaluate(ctx, prelude, "__SIZEOF_POINTER__ == sizeof(void*)") == 1


def advice_for(ctx, source, options=()):
    """What an error says before the compiler's own log."""
    with pytest.raises(cushare.CompileError) as raised:
        ctx.compile(source, options).kernel("k")
    return str(raised.value).partition("source.cu did not compile")[0]


def test_host_code_is_listed_and_the_source_works_once_that_is_cut(ctx):
    source = (HERE.parent / "kernels/whole_program.cu").read_text()
    heading, *listed = advice_for(ctx, source).splitlines()
    assert "has host code" in heading and "#ifndef __CUDACC_RTC__" in heading
    assert [line.strip() for line in listed] == [
        "line 2: the header chrono",
        "line 4: the header thrust/device_vector.h",
        "lines 14 to 17: `Timer`",
        "lines 19 to 21: `fill_randomly`",
        "lines 24 to 27: `launch`",
        "lines 30 to 34: `main`",
    ]
    cut = {2, 4, *range(14, 18), *range(19, 22), *range(24, 28), *range(30, 35)}
    rest = "".join(line for number, line in enumerate(source.splitlines(True), 1) if number not in cut)
    assert result_of(ctx, ctx.compile(rest).kernel("k")) == 42


@pytest.mark.parametrize(
    ("host_code", "name"),
    [
        ("void run() { k<<<1, 1>>>(); }", "`run`"),
        ('extern "C" { int run() { return cudaDeviceSynchronize(); } }', "`run`"),
        ("__host__ void run() {}", "`run`"),
        ("int main() { std::cout << 1; }", "`main`"),
        ("#include <torch/extension.h>", "the header torch/extension.h"),
    ],
)
def test_each_kind_of_host_code_is_named(ctx, host_code, name):
    advice = advice_for(ctx, f"__global__ void k() {{}}\n{host_code}")
    assert advice.endswith(f":\n  line 2: {name}\n") and "dynamic parallelism" not in advice


@pytest.mark.parametrize(
    "source",
    [
        "__global__ void k() { oops(); }\nint main() {}",
        "int helper() { return oops; }\n__global__ void k() { helper(); }",
        "#define KERNEL __global__\nKERNEL void k() { oops(); }",
        "__global__ void k() { 'é\\é /* \"",
    ],
)
def test_a_fault_in_device_code_is_not_blamed_on_host_code(ctx, source):
    assert advice_for(ctx, source) == ""


@pytest.mark.parametrize("options", [[], ["-rdc=true"]])
@pytest.mark.parametrize("prelude", ["", "#include <cuda_runtime.h>\n"])
def test_a_launch_from_a_kernel_is_named(ctx, prelude, options):
    source = prelude + "__global__ void child() {}\n__global__ void k() { child<<<1, 1>>>(); }"
    assert "dynamic parallelism" in advice_for(ctx, source, options)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("body", "cause"), [("child<<<1, 1>>>();", "dynamic parallelism is not supported"), ("absent();", "defines all")]
)
def test_a_kernel_that_the_driver_leaves_out_of_a_module_is_explained(ctx, body, cause):
    source = f"__device__ void absent();\n__global__ void child() {{}}\n__global__ void k() {{ {body} }}"
    module = ctx.compile(source, ["-rdc=true"])
    # Driver 580 answers so for the first of these: the module loads, and the kernel is not found.
    cushare.Simulator().fail_call("cuModuleGetFunction", 1, 500)
    with pytest.raises(cushare.CompileError, match=cause):
        module.kernel("k")
    module.kernel("child").launch(1, 1)


def test_an_error_is_that_of_the_source_as_written(ctx):
    with pytest.raises(cushare.CompileError, match=r"source\.cu\(2\).*undeclared"):
        ctx.compile("#include <stdio.h>\n__global__ void k() { undeclared(); }")


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("variable", "packages"),
    [
        ("CUSHARE_NVRTC", ["nvidia-cuda-runtime", "nvidia-cuda-cccl"]),
        ("CUSHARE_TEST_NVRTC_12", ["nvidia-cuda-runtime-cu12", "nvidia-cuda-cccl-cu12"]),
    ],
)
def test_a_missing_header_names_its_package(tmp_path, variable, packages):
    nvrtc = Path(os.environ[variable])
    (tmp_path / "lib").mkdir()
    for library in [nvrtc, *nvrtc.parent.glob("libnvrtc-builtins.so.*")]:
        shutil.copy(library, tmp_path / "lib")
    program = """
import cushare
for header in "cuda_fp16.h", "cub/cub.cuh", "mine.h":
    try:
        cushare.Context.primary().compile(f"#include <{header}>")
    except cushare.CompileError as error:
        print(str(error).partition("pip install ")[2].partition("`")[0])
"""
    done = python("-c", program, CUSHARE_NVRTC=str(tmp_path / "lib" / nvrtc.name))
    assert done.stdout.splitlines() == [*packages, ""], done.stderr


@pytest.mark.simulator
def test_the_samples_run_with_cuda_12s_wheels_on_the_oldest_driver():
    settings = {"CUSHARE_NVRTC": os.environ["CUSHARE_TEST_NVRTC_12"], "CUSHARE_SIM_CUDA": "12.4"}
    chosen = ["test_samples.py", f"{__file__}::test_the_c_librarys_constants_are_right"]
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen, cwd=HERE, **settings)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("ending", ["cu", "cuh", "CPP", "cc", "c", "h", "hpp"])
def test_a_file_of_source_may_have_any_usual_ending(ctx, tmp_path, ending):
    path = tmp_path / f"kernel.{ending}"
    path.write_text("struct S { int version; };\n__global__ void k(int* out) { *out = S{7}.version; }")
    assert result_of(ctx, ctx.load(path).kernel("k")) == 7


def test_ptx_in_a_file_with_such_an_ending_is_still_ptx(ctx, tmp_path):
    path = shutil.copy(KERNELS, tmp_path / "kernels.h")
    assert ctx.load(path).kernel("store").parameter_sizes == (8, 4)


@pytest.mark.parametrize(("encoding", "character"), [("shift_jis", "表"), ("big5", "功"), ("gbk", "乗")])
@pytest.mark.parametrize("name", ["k.cu", "included.h"])
def test_a_comment_that_would_swallow_a_line_is_refused(ctx, tmp_path, encoding, character, name):
    (tmp_path / "k.cu").write_text('#include "included.h"')
    source = f"__global__ void k(int* out) {{\n  *out = 1; // {character}\n  *out += 41;\n}}\n"
    (tmp_path / name).write_text(source, encoding)
    with pytest.raises(cushare.CompileError, match=rf"{name}.*line 2.*save the file as UTF-8"):
        ctx.load(tmp_path / "k.cu")
    for harmless, saved_as in [(source, "utf-8"), (source.replace(character, character + "."), encoding)]:
        (tmp_path / name).write_text(harmless, saved_as)
        assert result_of(ctx, ctx.load(tmp_path / "k.cu").kernel("k")) == 42


def test_cpp_names(ctx):
    module = ctx.compile(OVERLOADS)
    for name, expected in {
        "put(int*)": 1,
        "put(float *)": 2,
        "_Z3putPi": 1,
        "deep": 3,
        "inner::deep": 3,
        "outer::inner::deep": 3,
        "hidden": 4,
        "sized": 5,
        "sized<char,5>": 5,
        "sized<byte, 2 + 3>": 5,
        "sized<double, 2>": 16,
    }.items():
        assert result_of(ctx, module.kernel(name)) == expected, name


def test_a_name_that_is_ambiguous_or_unknown_lists_the_kernels(ctx):
    module = ctx.compile(OVERLOADS)
    with pytest.raises(cushare.NotFoundError, match=r"ambiguous.*`put\(float\*\)`, `put\(int\*\)`"):
        module.kernel("put")
    for unknown in ("eep", "sized<nothing, 1>", "absent<int>", "", "a\0<b>"):
        with pytest.raises(cushare.NotFoundError, match=r"no kernel.*outer::inner::deep"):
            module.kernel(unknown)


def test_instances_never_split_a_variable_in_silence(ctx):
    source = """
        __device__ int count; __constant__ int step = 2;
        template <int N> __global__ void bump(int* out) { *out = count += N; }
        template <int N> __global__ void times(int* out) { *out = step * N; }"""
    module = ctx.compile(source)
    assert result_of(ctx, module.kernel("bump<1>")) == 1 == values(module.variable("count"))
    with pytest.raises(cushare.InvalidArgumentError, match=r"own copy of `count`.*template __global__"):
        module.kernel("bump<2>")
    assert [result_of(ctx, module.kernel(f"times<{factor}>")) for factor in (3, 4)] == [6, 8]
    with pytest.raises(cushare.InvalidArgumentError, match="own copy of `step`"):
        module.variable("step")

    module = ctx.compile(source + "template __global__ void bump<1>(int*); template __global__ void bump<2>(int*);")
    assert [result_of(ctx, module.kernel(name)) for name in ("bump<1>", "bump<2>")] == [1, 3]


@pytest.mark.gpu
def test_a_cubin_has_names_variables_plain_ints_and_cooperative_launches(ctx, tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc, from the CUDA toolkit, is not on the PATH")
    source = tmp_path / "k.cu"
    source.write_text("""#include <cooperative_groups.h>
        __constant__ int step;
        namespace ops { __global__ void count(int* out, short first) {
            atomicAdd(out, step); cooperative_groups::this_grid().sync(); out[1] = out[0] + first; } }""")
    subprocess.run(["nvcc", "-cubin", "-arch=native", source, "-o", tmp_path / "k.cubin"], check=True)
    module = ctx.load(tmp_path / "k.cubin")
    module.variable("step").write(np.int32([10]))
    out = ctx.upload(np.zeros(2, np.int32))
    module.kernel("count").cooperative().launch(4, 1, out, -3)
    assert values(out)[1] == 37
    with pytest.raises(cushare.InvalidArgumentError, match="does not fit"):
        module.kernel("count").launch(4, 1, out, 1 << 15)
    with pytest.raises(cushare.CompileError, match="cut off"):
        ctx.load((tmp_path / "k.cubin").read_bytes()[:-1])
