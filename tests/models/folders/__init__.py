"""Tiny model folders that each hold one trap for a loader. Importing a file of traps adds them to `TRAPS`."""

from folders import heads, modules, networks, texts

__all__ = ["heads", "modules", "networks", "texts"]
