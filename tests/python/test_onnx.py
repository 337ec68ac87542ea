"""`Pipeline.from_onnx` with small files, on the simulator or a GPU. It needs onnx and ONNX Runtime, and no network."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

import cushare
import driver
from cushare import ArraySpec
from onnx_support import TINY, array, dense, element, floats, helper, model, node, onnx, serve
from support import logged, on_threads, same, warning_about

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture
def save(tmp_path):
    def write(made, name="model.onnx", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        onnx.save(made, path, **options)
        return path

    return write


@pytest.fixture
def load(ctx, tmp_path):
    return functools.partial(serve, ctx, tmp_path)


def negation(shape, source="x", target="y"):
    return model([node("Neg", [source], [target])], [array(source, shape)], [array(target, shape)])


def identity_and_float(dtype):
    nodes = [node("Identity", "x", "same"), node("Cast", "x", "wide", to=element(np.float32))]
    return model(nodes, [array("x", ["n"], dtype)], [array("same", ["n"], dtype), array("wide", ["n"])])


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "float32", "float64", "bool"])
def test_each_element_type_goes_in_and_comes_out(load, dtype):
    extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype in INTEGERS else [-2.5, 0.125]
    with load(identity_and_float(dtype)) as pipeline:
        assert pipeline.inputs == (ArraySpec("x", dtype, ["n"]),)
        for turn in range(4):
            request = np.roll(np.array([*extremes, 0, 1, 100], dtype), turn)
            unchanged, wide = pipeline.run(request)
            assert (unchanged.dtype, wide.dtype) == (dtype, np.float32)
            same(unchanged, request)
            same(wide, request.astype(np.float32))
        with pytest.raises(cushare.InvalidArgumentError, match="`x`"):
            pipeline.run(np.zeros(5, np.complex64))


def test_bfloat16_goes_in_and_comes_out_as_buffers(ctx, load):
    wide = np.float32([1.5, -256, 2**100])
    bits = (wide.view(np.uint32) >> 16).astype(np.uint16)
    with load(identity_and_float("bfloat16")) as pipeline:
        out = ctx.alloc(bits.nbytes).view("bfloat16", 3), np.empty(3, np.float32)
        pipeline.run(ctx.upload(bits).view("bfloat16", 3), out)
    assert out[0].download() == bits.tobytes()
    same(out[1], wide)


def test_scalars_go_in_and_come_out(load):
    nodes = [node("Mul", "x factor", "scaled"), node("Neg", "factor", "negated")]
    made = model(nodes, [array("x", [3]), array("factor", [])], [array("scaled", [3]), array("negated", [])])
    with load(made) as pipeline:
        for factor in range(4):
            scaled, negated = pipeline.run({"factor": np.array(factor, np.float32), "x": floats(3)})
            same(scaled, floats(3) * factor)
            same(negated, np.float32(-factor))


def test_empty_arrays_go_in_and_come_out(load):
    nodes = [node("Neg", "a", "negated"), node("Concat", "a b", "joined", axis=0)]
    inputs = [array("a", ["m", 2]), array("b", ["n", 2])]
    with load(model(nodes, inputs, [array("negated", ["m", 2]), array("joined", [None, 2])])) as pipeline:
        for seed, rows in enumerate([(0, 3), (0, 0), (2, 0)] * 4):
            a, b = (floats(count, 2, seed=seed) for count in rows)
            negated, joined = pipeline.run((a, b))
            same(negated, -a)
            same(joined, np.concatenate([a, b]))


def test_a_model_with_no_inputs_runs(load):
    with load(model([node("Neg", "weights", "y")], [], [array("y", [3])], weights=floats(3))) as pipeline:
        for _ in range(3):
            same(pipeline.run(()), -floats(3))


@pytest.mark.parametrize("free", [None, "?", -1, "None", "-1", "*", "unknown"])
def test_unnamed_free_axes_vary_apart_from_each_other(load, free):
    arrays = [array("a", [free, free]), array("b", [free, free])], [array("y", [free, free])]
    with load(model([node("MatMul", "a b", "y")], *arrays)) as pipeline:
        for seed, (rows, inner, columns) in enumerate([(2, 3, 4), (5, 1, 2)] * 3):
            a, b = floats(rows, inner, seed=seed), floats(inner, columns)
            same(pipeline.run((a, b)), a @ b)


def test_an_output_may_differ_from_what_the_file_says_of_it(load):
    nodes = [node("Concat", "x x", "twice", axis=0), node("Neg", "x", "shapeless")]
    with load(model(nodes, [array("x", ["n"])], [array("twice", ["n"]), array("shapeless", None)])) as pipeline:
        for count in (3, 3, 3, 5):
            twice, shapeless = pipeline.run(floats(count))
            same(twice, np.tile(floats(count), 2))
            same(shapeless, -floats(count))


@pytest.mark.parametrize("name", ["input:0", "onnx::Neg_0", "/a/b.c", "with space", "0", "入力", "offsets", "x" * 300])
def test_odd_names_are_kept(load, name):
    with load(negation([f"{name} + 1"], name, f"{name}'")) as pipeline:
        assert pipeline.inputs == (ArraySpec(name, np.float32, [f"{name} + 1"]),)
        assert pipeline.outputs[0].name == f"{name}'"
        same(pipeline.run({name: floats(3)}), -floats(3))


def test_weights_that_are_listed_as_inputs_need_not_be_given(load):
    made, weights = dense()
    made.graph.input.append(array("weights", [8, 8]))
    with load(made) as pipeline:
        same(pipeline.run(floats(2, 8)), floats(2, 8) @ weights)


def test_an_output_may_be_an_input_or_a_weight(load):
    outputs = [array("x", [3]), array("y", [3]), array("weights", [3])]
    with load(model([node("Add", "x weights", "y")], [array("x", [3])], outputs, weights=floats(3))) as pipeline:
        for seed in range(1, 6):
            x = floats(3, seed=seed)
            same(pipeline.run(x), (x, x + floats(3), floats(3)))


def test_an_output_whose_shape_depends_on_the_data_is_never_replayed(load, caplog):
    made = model([node("NonZero", "x", "places")], [array("x", [6])], [array("places", [1, None], np.int64)])
    with load(made) as pipeline:
        for count in (2, 2, 2, 5, 0, 6, 2):
            request = (np.arange(6) < count).astype(np.float32)
            same(pipeline.run(request), np.nonzero(request))
        assert pipeline.stats().graphs == 0
    assert driver.SIMULATED or warning_about(caplog, "without graphs")


def test_an_output_whose_shape_is_an_inputs_value_follows_that_value(load):
    arrays = [array("x", [12]), array("shape", [2], np.int64)], [array("y", [None, None])]
    with load(model([node("Reshape", "x shape", "y")], *arrays)) as pipeline:
        for shape in [(3, 4), (3, 4), (3, 4), (2, 6), (12, 1)]:
            same(pipeline.run((floats(12), np.int64(shape))), floats(12).reshape(shape))


def test_a_branch_follows_each_requests_own_condition(load):
    def branch(kind):
        return helper.make_graph([node(kind, "x", kind)], kind, [], [array(kind, [3])])

    choice = node("If", "negate", "y", then_branch=branch("Neg"), else_branch=branch("Abs"))
    with load(model([choice], [array("x", [3]), array("negate", [], bool)], [array("y", [3])])) as pipeline:
        for negate in (True, True, True, True, False, True):
            same(pipeline.run((np.float32([1, 2, 3]), np.array(negate))), [-1, -2, -3] if negate else [1, 2, 3])


def test_random_numbers_are_not_replayed(load):
    with load(model([node("RandomUniformLike", "x", "y")], [array("x", [8])], [array("y", [8])])) as pipeline:
        assert len({pipeline.run(floats(8)).tobytes() for _ in range(6)}) == 6


def test_a_request_that_the_model_refuses_fails_alone(load):
    arrays = [array("a", [None, None]), array("b", [None, None])], [array("y", [None, None])]
    with load(model([node("MatMul", "a b", "y")], *arrays)) as pipeline:
        for seed in range(4):
            with pytest.raises(cushare.CudaError, match="MatMul"):
                pipeline.run((floats(2, 3), floats(4, 2)))
            same(pipeline.run((floats(2, 3, seed=seed), floats(3, 2))), floats(2, 3, seed=seed) @ floats(3, 2))


def test_many_threads_share_lanes_and_graphs(load, caplog):
    made, weights = dense(64)

    def caller(index):
        for turn in range(12):
            request = floats(1 + turn % 3, 64, seed=100 * index + turn)
            same(pipeline.run(request), request @ weights)

    with load(made, lanes=3) as pipeline:
        on_threads(8, caller)
        assert driver.SIMULATED or pipeline.stats().graph_hits > 0, pipeline.stats()
    assert logged(caplog) == []


def test_the_calling_threads_context_is_left_alone(other, load):
    made, weights = dense()
    with other, load(made) as pipeline:
        assert driver.current() == other.handle
        for _ in range(3):
            same(pipeline.run(floats(2, 8)), floats(2, 8) @ weights)
            assert driver.current() == other.handle


def save_with_external_data(save):
    made, weights = dense(64)
    return save(made, "real/model.onnx", save_as_external_data=True, location="model.data", size_threshold=0), weights


@pytest.mark.parametrize("reached_by", ["its path", "a relative path", "a link to its folder", "links to blobs"])
def test_external_data_is_found_beside_the_path_as_given(ctx, save, tmp_path, monkeypatch, reached_by):
    path, weights = save_with_external_data(save)
    if reached_by == "a relative path":
        monkeypatch.chdir(path.parent)
        path = "model.onnx"
    elif reached_by == "a link to its folder":
        (tmp_path / "link").symlink_to(path.parent)
        path = tmp_path / "link/model.onnx"
    elif reached_by == "links to blobs":
        # As in the Hugging Face cache.
        (tmp_path / "blobs").mkdir()
        for number, file in enumerate(list(path.parent.iterdir())):
            file.symlink_to(file.rename(tmp_path / "blobs" / str(number)))
    with cushare.Pipeline.from_onnx(ctx, path, lanes=2) as pipeline:
        same(pipeline.run(floats(2, 64)), floats(2, 64) @ weights)


def move_into_the_hubs_cache(folder, cache, shared):
    """Files named in `shared` go to the store that all repositories share. Gives the snapshot's folder."""
    snapshot, blobs = cache / "models--a--b/snapshots/0/onnx", cache / "models--a--b/blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    for number, file in enumerate(sorted(folder.iterdir())):
        digest = f"{number:02}" * 32
        if file.name in shared:
            (cache / "blobs" / digest[:2]).mkdir(parents=True)
            file.rename(cache / "blobs" / digest[:2] / digest)
            (blobs / digest).symlink_to(f"../../blobs/{digest[:2]}/{digest}")
        else:
            file.rename(blobs / digest)
        (snapshot / file.name).symlink_to(f"../../../blobs/{digest}")
    return snapshot


@pytest.mark.parametrize("shared", [(), ("table",), ("model.onnx", "table", "weights")])
def test_external_data_loads_from_the_hubs_cache(ctx, save, tmp_path, shared):
    """ONNX Runtime 1.24 to 1.31 refuse these links. CUSHARE_ONNXRUNTIME picks one of those versions."""
    table, weights = floats(64, 64), floats(64, 64, seed=1)
    nodes = [node("Abs", "ids", "places"), node("Gather", "table places", "rows"), node("MatMul", "rows weights", "y")]
    made = model(nodes, [array("ids", ["n"], np.int64)], [array("y", ["n", 64])], table=table, weights=weights)
    path = save(made, "real/model.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    snapshot = move_into_the_hubs_cache(path.parent, tmp_path / "cache", shared)
    with cushare.Pipeline.from_onnx(ctx, snapshot / "model.onnx", lanes=2) as pipeline:
        same(pipeline.run(np.int64([3, -63])), table[[3, 63]] @ weights)


@pytest.mark.parametrize("by", ["a link", "its location"])
def test_external_data_outside_the_folder_and_the_cache_is_refused(ctx, save, tmp_path, by):
    path, _ = save_with_external_data(save)
    elsewhere = path.with_name("model.data").rename(tmp_path / "elsewhere")
    if by == "a link":
        path.with_name("model.data").symlink_to(elsewhere)
    else:
        made = onnx.load(path, load_external_data=False)
        made.graph.initializer[0].external_data[0].value = "../elsewhere"
        path.write_bytes(made.SerializeToString())
    with pytest.raises(cushare.InvalidArgumentError, match=re.escape(str(path))):
        cushare.Pipeline.from_onnx(ctx, path)


@pytest.mark.parametrize("damage", [Path.unlink, lambda data: data.write_bytes(data.read_bytes()[:100])])
def test_missing_or_short_external_data_is_an_error_that_names_the_file(ctx, save, damage):
    path, _ = save_with_external_data(save)
    damage(path.with_name("model.data"))
    with pytest.raises(cushare.InvalidArgumentError, match=re.escape(str(path))):
        cushare.Pipeline.from_onnx(ctx, path)


FLOAT_TYPE = helper.make_tensor_type_proto(element(np.float32), [1])


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize(
    ("kind", "described"),
    [
        (helper.make_tensor_type_proto(onnx.TensorProto.STRING, [1]), "strings"),
        (helper.make_sequence_type_proto(FLOAT_TYPE), "sequence"),
        (helper.make_map_type_proto(onnx.TensorProto.INT64, FLOAT_TYPE), "map"),
        (helper.make_optional_type_proto(FLOAT_TYPE), "optional"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_strings_sequences_and_maps_are_refused_by_name(load, side, kind, described):
    made = negation([1])
    getattr(made.graph, side).append(helper.make_value_info("odd_one", kind))
    with pytest.raises(cushare.InvalidArgumentError, match=rf"{side} `odd_one` of .*model\.onnx is .*{described}"):
        load(made)


def with_node(made, *added):
    del made.graph.node[:]
    made.graph.node.extend(added)
    return made.SerializeToString()


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><title>Not found</title>", "not an ONNX file"),
        (b"PK\x03\x04" + bytes(100), "not an ONNX file"),
        (bytes(100), "not an ONNX file"),
        (b"\x08\x08", "no graph"),
        (dense()[0].SerializeToString()[:200], "damaged"),
        (with_node(negation([1]), node("NoSuchOperator", "x", "y")), "NoSuchOperator"),
        (with_node(negation([1]), node("Neg", "missing", "y")), "missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_onnx_file(ctx, tmp_path, contents, complaint):
    path = tmp_path / "bad.onnx"
    path.write_bytes(contents)
    with pytest.raises(cushare.InvalidArgumentError, match=complaint) as refused:
        cushare.Pipeline.from_onnx(ctx, path)
    assert str(path) in str(refused.value)


@pytest.mark.simulator
def test_a_file_with_any_one_byte_damaged_loads_or_is_refused(ctx, tmp_path):
    whole = dense(2)[0].SerializeToString()
    path = tmp_path / "damaged.onnx"
    refusals = 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            cushare.Pipeline.from_onnx(ctx, path, lanes=1, max_input_bytes=1024, max_output_bytes=1024).close()
        except (cushare.InvalidArgumentError, cushare.TooLargeError):
            refusals += 1
    assert len(whole) // 2 < refusals < len(whole)


def test_wrong_arguments_are_refused(ctx, tmp_path):
    with pytest.raises(cushare.NotFoundError, match=r"absent\.onnx"):
        cushare.Pipeline.from_onnx(ctx, tmp_path / "absent.onnx")
    for path, options, complaint in [
        (tmp_path, {}, "is a folder"),
        (7, {}, "`path`"),
        (TINY, {"lanes": 0}, "at least one lane"),
        (TINY, {"max_sizes": {"tokenz": 3}}, "tokenz"),
    ]:
        with pytest.raises(cushare.InvalidArgumentError, match=complaint):
            cushare.Pipeline.from_onnx(ctx, path, **options)
    with pytest.raises(TypeError, match="inputs"):
        cushare.Pipeline.from_onnx(ctx, TINY, inputs=[ArraySpec("x", np.int32, [1])])
