"""One CUDA context shared by every thread, for serving requests of any size without padding."""

from cushare import _native
from cushare._native import *  # noqa: F403
from cushare._require import require_context as require_context
from cushare._spec import ArraySpec as ArraySpec

__version__: str = _native._version
