"""The parts of `cushare.transformers`. Only `simulator` uses the driver: the rest work on any machine.

`folder` fetches a model's files, `recipe` says what they mean, and `loading` makes a `Model` of them. `forward` runs
one on packed rows with `attention`, `pooling` and `heads`, and `check` compares that with the model's own answers.
"""
