"""The parts of `cushare.transformers`. Only `simulator` uses the driver: the rest work on any machine.

`folder` and `recipe` get a model's files, and what they mean, from the Rust, and `loading` makes a `Model` of them.
`forward` runs one on packed rows with `attention`, `pooling` and `heads`. `families` says which models may be packed,
and `check` compares a pack with the model's own answers.
"""
