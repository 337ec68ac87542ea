"""Writes tiny model folders that each hold one trap for a loader, with the answers of the models' own libraries.

    python make_folders.py OUT [TRAP...]

The weights are random and the tokenizers are written here, so nothing is downloaded. Each folder has an expected.json:

    catches         the mistake that the folder shows
    task            "embed", "rerank", "classify" or "classify_tokens"
    texts, pairs    the inputs, under one of these two names
    max_tokens      the length at which an input is cut
    input_ids       what the library gave the model for each input, with any prompt and no padding
    token_type_ids  the same, or null if it gave none, which the model takes as zeros
    outputs         each input's embedding or raw logits, computed alone and in float32
    scores          for "rerank" and "classify", the logits after the activation that the library chooses
    labels          for "classify" and "classify_tokens", the name of each logit

A loader that computes in float32 should come within 1e-4 of each output, as |got - expected| / max(|expected|, 1) in
the Euclidean norm. This program needs PyTorch, transformers 5 and sentence-transformers 6.
"""

import argparse
import json
import zlib
from pathlib import Path

import torch
import transformers

from folders.answers import answers_of
from folders.parts import (
    TRAPS,
)


def write_trap(name: str, folder: Path) -> None:
    folder.mkdir(parents=True)
    torch.manual_seed(zlib.crc32(name.encode()))
    case = TRAPS[name](folder)
    answers = answers_of(folder, case)
    case.publish()
    expected = {"catches": TRAPS[name].__doc__, "task": case.task, **answers}
    (folder / "expected.json").write_text(json.dumps(expected, allow_nan=False) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, metavar="OUT", help="where to make the folders, which must not exist yet")
    parser.add_argument("traps", nargs="*", metavar="TRAP", help="which to write (all)")
    options = parser.parse_args()
    names = options.traps or list(TRAPS)
    for name in names:
        if name not in TRAPS:
            parser.error(f"there is no trap `{name}`: choose from {', '.join(TRAPS)}")
        if (options.out / name).exists():
            parser.error(f"`{options.out / name}` exists already")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in names:
        write_trap(name, options.out / name)
        print(name, flush=True)


if __name__ == "__main__":
    main()
