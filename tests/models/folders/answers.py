"""What a model's own library gives, in float32 and for one input at a time."""

from pathlib import Path
from typing import Any

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from folders.parts import Case


class Recorder:
    """Notes what a network is given and what it returns, for one input at a time."""

    def __init__(self, network: Any) -> None:
        self.ids: list[list[int]] = []
        self.types: list[list[int]] = []
        self.logits: list[Any] = []
        self._forward = network.forward
        network.forward = self._record

    def _record(self, **arrays: Any) -> Any:
        self.ids.append(arrays["input_ids"][0].tolist())
        if arrays.get("token_type_ids") is not None:
            self.types.append(arrays["token_type_ids"][0].tolist())
        result = self._forward(**arrays)
        if "logits" in result:
            self.logits.append(result.logits[0].tolist())
        return result

    def tokens(self) -> dict[str, object]:
        return {"input_ids": list(self.ids), "token_type_ids": list(self.types) or None}


def embed(folder: Path | str, case: Case) -> dict[str, object]:
    model = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})
    case.adapt(model[0].auto_model)
    recorder = Recorder(model[0].auto_model)
    outputs = [model.encode(text).tolist() for text in case.inputs]
    return {"texts": case.inputs, "max_tokens": model.max_seq_length, **recorder.tokens(), "outputs": outputs}


def rerank(folder: Path | str, case: Case) -> dict[str, object]:
    model = CrossEncoder(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})
    case.adapt(model[0].auto_model)
    recorder = Recorder(model[0].auto_model)
    scores = [model.predict([pair]).flatten().tolist() for pair in case.inputs]
    inputs = {"pairs": case.inputs, "max_tokens": model.max_seq_length, **recorder.tokens()}
    logits = [model.predict([pair], activation_fn=torch.nn.Identity()).flatten().tolist() for pair in case.inputs]
    return {**inputs, "outputs": logits, "scores": scores}


def classify(folder: Path | str, case: Case) -> dict[str, object]:
    task = "text-classification" if case.task == "classify" else "token-classification"
    pipeline: Any = transformers.pipeline(task, str(folder), device="cpu", dtype=torch.float32)
    config = pipeline.model.config
    labels = [config.id2label[index] for index in range(config.num_labels)]
    recorder = Recorder(pipeline.model)
    results: dict[str, object] = {"labels": labels}
    if case.task == "classify":
        ranked = [pipeline(text, top_k=None, truncation=True) for text in case.inputs]
        by_label = [{each["label"]: each["score"] for each in answer} for answer in ranked]
        results["scores"] = [[scores[label] for label in labels] for scores in by_label]
    else:
        for text in case.inputs:
            pipeline(text)
    inputs = {"texts": case.inputs, "max_tokens": pipeline.tokenizer.model_max_length, **recorder.tokens()}
    return {**inputs, "outputs": recorder.logits, **results}


def answers_of(folder: Path | str, case: Case) -> dict[str, object]:
    return {"embed": embed, "rerank": rerank}.get(case.task, classify)(folder, case)
