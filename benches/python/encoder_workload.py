"""The encoder benchmark's models, texts and figures. The models have random weights, and a real tokenizer."""

import dataclasses
import importlib
import json
import random
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

import measure

Floats = NDArray[np.float32]

LONGEST = 512
PASSAGES = 100
QUERY = "how does the for statement end a loop"
LEAST_COSINE = 0.9999


@dataclass(frozen=True)
class Figure:
    model: str
    case: str
    subject: str
    per_second: float
    p50_us: float | None = None
    p99_us: float | None = None
    cores: float | None = None
    device_mib: int | None = None
    note: str = ""

    def __str__(self) -> str:
        mark = {"simulated": True} if measure.is_simulated() else {}
        return json.dumps({name: value for name, value in dataclasses.asdict(self).items() if value} | mark)


@dataclass(frozen=True)
class Workload:
    """The files that every subject of one model reads."""

    folder: Path
    model: str
    texts: int
    """How long a list is. One of the longest texts has a seventh as many, which is about as many tokens."""
    seconds: float
    repeats: int

    @property
    def embedder(self) -> Path:
        return self.folder / self.model

    @property
    def reranker(self) -> Path:
        return self.folder / f"{self.model}-reranker"

    def file_of(self, case: str) -> Path:
        return self.folder / f"{case}.txt"

    def read(self, case: str) -> list[str]:
        """The case is `list` or `long`."""
        return self.file_of(case).read_text().splitlines()

    def expected(self, case: str) -> Path:
        """What the model's own library gives in float32 for the first texts of a case, which may be `rerank` too."""
        return self.folder / f"{self.model}-{case}.npy"

    def check(self, case: str, vectors: Floats) -> None:
        expected = np.load(self.expected(case))[: len(vectors)]
        got = vectors[: len(expected)].astype(np.float64)
        cosines = (got * expected).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(expected, axis=1)
        if not cosines.min() >= LEAST_COSINE:
            raise AssertionError(f"text {cosines.argmin()} of `{case}` has a cosine of {cosines.min()}")

    def check_scores(self, scores: Floats) -> None:
        np.testing.assert_allclose(scores, np.load(self.expected("rerank")), atol=5e-3)


def lengths(case: str) -> list[int]:
    """The tokens in each of a case's texts, which repeat."""
    rows = [max(3, count) for count in measure.rows()]
    return rows if case == "list" else [max(rows)] * 33


def write_texts(workload: Workload, tokenizer_file: Path) -> None:
    """English from Python's own help pages. Each text starts at a word, and has exactly its count of tokens."""
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    prose = " ".join(word for word in " ".join(topics.values()).split() if re.fullmatch(r"[A-Za-z]+[.,;]?", word))
    spans = tokenizer.encode(prose, add_special_tokens=False).offsets
    begins_word = [start == 0 or prose[start - 1] == " " for start, _ in spans]
    pick = random.Random(0)

    def text_of(tokens: int) -> str:
        while True:
            first = pick.randrange(len(spans) - LONGEST)
            end = first + tokens - 2
            if begins_word[first] and begins_word[end]:
                return prose[spans[first][0] : spans[end - 1][1]]

    for case, count in (("list", workload.texts), ("long", max(1, workload.texts // 7))):
        cycle = lengths(case)
        workload.file_of(case).write_text("".join(text_of(cycle[index % len(cycle)]) + "\n" for index in range(count)))


def used_device_mib() -> int:
    if measure.is_simulated():
        return 0
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.run(query, check=True, capture_output=True).stdout)
