"""The parts of `cushare.torch`, which `cushare.transformers` uses too.

`body` calls a function on a lane, with `arguments` going in and `results` coming out. `graphs` keeps the captures of it
right: `operands` finds the tensors that one uses, `watch` sees them go, and `graph_memory` bounds the `pool` that holds
its temporaries. Those rest on private PyTorch calls, so they are imported only through `support`, which checks them.
"""
