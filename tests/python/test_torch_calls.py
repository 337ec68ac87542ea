"""How `cushare.torch` passes inputs and reads results, on tensors of the CPU. ci/test-examples installs PyTorch."""

import importlib

import pytest

import cushare

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
Caller = importlib.import_module("cushare._torch.arguments").Caller
results = importlib.import_module("cushare._torch.results")


def model_like(ids, mask=None, types=None, *, extra=None, **rest):
    return ids, mask, types, extra


@pytest.mark.parametrize(
    ("names", "received"),
    [
        ([], (1, 2, None, None)),
        (["ids", "mask"], (1, 2, None, None)),
        (["ids", "types"], (1, None, 2, None)),
        (["mask", "ids"], (2, 1, None, None)),
        (["ids", "extra"], (1, None, None, 2)),
        (["first", "second"], (1, 2, None, None)),
        (["ids", "second"], (1, 2, None, None)),
    ],
)
def test_inputs_go_to_the_parameters_of_their_names_or_else_in_order(names, received):
    assert Caller(model_like, names)([1, 2], None, None) == received


def test_a_function_of_any_keywords_gets_the_names_and_one_of_any_arguments_does_not():
    assert Caller(lambda **batch: batch, ["a", "b"])([1, 2], None, None) == {"a": 1, "b": 2}
    assert Caller(lambda *arrays, **_: arrays, ["a", "b"])([1, 2], None, None) == (1, 2)


def test_a_misspelt_name_cannot_send_another_input_astray():
    with pytest.raises(cushare.InvalidArgumentError, match=r"no parameter `idz`.*`types`.*ids, mask, types, extra"):
        Caller(model_like, ["idz", "types"])


@pytest.mark.parametrize("names", [["a", "b"], ["b", "a"]])
def test_a_pack_brings_its_offsets_and_positions_either_way(names):
    def function(a, b, offsets, positions):
        return {"a": a, "b": b, "offsets": offsets, "positions": positions}

    assert Caller(function, names)([1, 2], 3, 4) == {names[0]: 1, names[1]: 2, "offsets": 3, "positions": 4}


def test_a_compiled_module_takes_the_names_of_the_original(context_preserved):
    class Difference(torch.nn.Module):
        def forward(self, left, right):
            return left - right

    caller = Caller(torch.compile(Difference(), backend="eager"), ["right", "left"])
    assert caller([torch.tensor(1), torch.tensor(10)], None, None) == 9


def test_a_decoders_output_gives_its_tensors_in_order_without_its_cache(context_preserved):
    model = hf.GPT2Model(hf.GPT2Config(n_embd=8, n_layer=1, n_head=2)).eval()
    output = model(torch.tensor([[1, 2]]), output_hidden_states=True)
    assert output.past_key_values is not None
    flat = results.flatten(output, [])
    assert list(map(id, flat)) == list(map(id, [output.last_hidden_state, *output.hidden_states]))


def test_declared_outputs_pick_a_dicts_values_by_name():
    returned = {"a": torch.tensor(1), "b": torch.tensor(2), "c": torch.tensor(3), "none": None, "text": "unused"}
    assert results.flatten(returned, ["c", "a"]) == [3, 1]
    for name in ("d", "none"):
        with pytest.raises(cushare.InvalidArgumentError, match=f"gave no `{name}`.*it gave a, b, c"):
            results.flatten(returned, [name])
    with pytest.raises(cushare.InvalidArgumentError, match="result 3 is of type str"):
        results.flatten(returned, [])


def test_bfloat16_is_widened_exactly_and_nothing_else_is_converted():
    result = torch.tensor([1.5, 3e38], dtype=torch.bfloat16)
    assert results.layout_for(0, result) == cushare.Layout(cushare.ElementType.FLOAT32, (2,))
    for dtype in (torch.float32, torch.bfloat16):
        target = torch.empty(2, dtype=dtype)
        results.copy_to([target], [result])
        assert target.tolist() == result.tolist()
    for source, dtype in ((result, torch.float16), (result.half(), torch.float32)):
        with pytest.raises(cushare.InvalidArgumentError, match=f"its output is {dtype}"):
            results.copy_to([torch.empty(2, dtype=dtype)], [source])
