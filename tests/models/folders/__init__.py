"""Tiny model folders that each hold one trap for a loader. Importing a file of traps adds them to `TRAPS`."""

from folders import decoders, heads, modules, networks, rotary, texts

__all__ = ["decoders", "heads", "modules", "networks", "rotary", "texts"]
