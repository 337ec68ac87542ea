"""The parts of `python -m cushare export`. docs/export.md describes the file that it writes.

`command` runs the steps: `source` loads a model or refuses it, `build` makes the ONNX model, `check` compares that with
the original, and `destination` puts it in place. `build` writes operators to a `graph` straight from the weights:
`families` finds them, `encoder` and `heads` compute with them, and `pack` works out which rows belong together.
"""
