"""Hands a model's files to transformers. Rust finds, fetches and checks them, and no code that they hold is run."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import transformers

import cushare
from cushare._native import _ModelFolder

# transformers reads the settings, and whichever of the vocabularies its class of tokenizer needs.
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_VOCABULARIES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "sentencepiece.bpe.model",
    "sentencepiece.model",
    "spiece.model",
    "spm.model",
    "tokenizer.model",
    "tekken.json",
)


class Folder:
    def __init__(self, name: str | os.PathLike[str], revision: str | None = None) -> None:
        if not isinstance(name, str | os.PathLike):
            raise cushare.InvalidArgumentError(f"`model` must be a name or a folder, but is a {type(name).__name__}")
        self.name = os.fspath(name)
        if not isinstance(name, str) and not os.path.isdir(name):
            raise cushare.NotFoundError(f"there is no folder `{self.name}`")
        self.files = _ModelFolder(self.name, revision)

    def read_config(self) -> Any:
        if not self.files.fetch("config.json"):
            raise cushare.NotFoundError(f"there is no transformers model at `{self.name}`: config.json was not found")
        with self.reading(["config.json"]):
            return transformers.AutoConfig.from_pretrained(self.files.transformer_path(), trust_remote_code=False)

    def read_tokenizer(self) -> Any:
        """The tokenizer as transformers makes it, or None if the model has none."""
        vocabularies = [name for name in _VOCABULARIES if self.files.fetch(name)]
        if not vocabularies:
            return None
        settings = [name for name in _TOKENIZER_SETTINGS if self.files.fetch(name)]
        with self.reading([*settings, *vocabularies]):
            return transformers.AutoTokenizer.from_pretrained(self.files.transformer_path(), trust_remote_code=False)

    def read_network(self, loader: Any, config: Any, dtype: object) -> tuple[Any, list[str]]:
        """The model, and the names of the weights that the folder lacks."""
        weights = self.files.fetch_weights(getattr(config, "transformers_weights", None))
        with self.reading(["config.json", weights]):
            network, report = loader.from_pretrained(
                self.files.transformer_path(),
                config=config,
                dtype=dtype or "auto",
                trust_remote_code=False,
                weights_only=True,
                output_loading_info=True,
                # They are refused below, by name.
                ignore_mismatched_sizes=True,
            )
        if report["mismatched_keys"]:
            name, found, needed = min(report["mismatched_keys"])
            raise cushare.InvalidArgumentError(
                f"`{name}` in {weights} of `{self.name}` has the shape {list(found)}, "
                f"but its config.json needs {list(needed)}"
            )
        return network, sorted(report["missing_keys"])

    @contextlib.contextmanager
    def reading(self, names: Sequence[str]) -> Iterator[None]:
        """On a bad file, transformers and its libraries raise errors of many types, and most name no file."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            # Only now, since Python accepts some JSON that Rust does not, such as Infinity.
            for name in names:
                if name.endswith(".json"):
                    self.files.check_json(name)
            raise cushare.InvalidArgumentError(
                f"transformers cannot read {' or '.join(names)} of `{self.name}`: {type(error).__name__}: {error}"
            ) from error
