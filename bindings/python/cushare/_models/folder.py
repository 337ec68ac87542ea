"""Reads a model's files, from a folder or from the Hugging Face Hub. It never runs code that they hold."""

import json
import os
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
import transformers
from huggingface_hub import errors

import cushare


class Folder:
    def __init__(self, name: str | os.PathLike[str]) -> None:
        if not isinstance(name, str | os.PathLike):
            raise cushare.InvalidArgumentError(f"`model` must be a name or a folder, but is a {type(name).__name__}")
        self.name = os.fspath(name)
        self._is_local = os.path.isdir(self.name)
        if not self._is_local and not isinstance(name, str):
            raise cushare.NotFoundError(f"there is no folder `{self.name}`")

    def read_json(self, *parts: str) -> Any:
        """The contents of a file, or None if the model has no such file."""
        path = self._find(*parts)
        if path is None:
            return None
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise cushare.InvalidArgumentError(f"`{path}` is not valid JSON: {error}") from None

    def read_weights(self, subfolder: str) -> dict[str, torch.Tensor]:
        if path := self._find(subfolder, "model.safetensors"):
            return safetensors.torch.load_file(path)
        if path := self._find(subfolder, "pytorch_model.bin"):
            return torch.load(path, map_location="cpu", weights_only=True)
        raise cushare.NotFoundError(f"`{self.name}` has no weights in `{subfolder}`")

    def read_config(self, subfolder: str) -> Any:
        """The configuration of the transformers model in `subfolder`."""
        settings = self.read_json(subfolder, "config.json")
        if settings is None:
            raise cushare.NotFoundError(f"there is no transformers model at `{self.name}`: config.json was not found")
        # Such a model may also name a built-in family, which would load and compute something else.
        if settings.get("auto_map"):
            raise cushare.InvalidArgumentError(
                f"`{self.name}` brings code of its own (`auto_map`), which is never run: pass it already loaded"
            )
        try:
            return transformers.AutoConfig.from_pretrained(self.name, subfolder=subfolder, trust_remote_code=False)
        except ValueError as error:
            raise cushare.InvalidArgumentError(f"transformers cannot read `{self.name}`: {error}") from error

    def _find(self, *parts: str) -> Path | None:
        relative = Path(*parts)
        if relative.is_absolute() or ".." in relative.parts:
            raise cushare.InvalidArgumentError(f"`{self.name}` refers to `{relative}`, which is outside its folder")
        if not self._is_local:
            return self._download(relative.as_posix())
        path = self.name / relative
        return path if path.exists() else None

    def _download(self, file: str) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, file))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError as error:
            # A mirror of the Hub may answer with a bare 404.
            if isinstance(error.__cause__, errors.HfHubHTTPError) and error.__cause__.response.status_code == 404:
                return None
            # To take a file that is out of reach for one that does not exist would change the pooling in silence.
            if huggingface_hub.try_to_load_from_cache(self.name, file) is huggingface_hub._CACHED_NO_EXIST:
                return None
            raise cushare.NotFoundError(
                f"`{self.name}` is not a folder, and its `{file}` is neither cached nor to be had from the Hub: "
                f"{error.__cause__ or error}"
            ) from error
        except (errors.HfHubHTTPError, errors.HFValidationError) as error:
            raise cushare.NotFoundError(f"`{self.name}` is neither a folder nor a model on the Hub: {error}") from error
