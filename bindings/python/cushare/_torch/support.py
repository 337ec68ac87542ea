"""Checks that this PyTorch has the private calls that graphs rest on, and that they still act as they did."""

import logging
import weakref
from typing import TYPE_CHECKING, Any

import torch

import cushare

if TYPE_CHECKING:
    from cushare._torch.graphs import Graphs

_logger = logging.getLogger("cushare")


def graphs_for(
    function: object, context: cushare.Context, options: dict[str, Any], *, stateless: bool
) -> "Graphs | None":
    """If there can be none, this turns graphs off in the pipeline's `options`, with a warning."""
    try:
        from cushare._torch.graphs import Graphs

        with context:
            check_pools(context.device)
        if not stateless:
            check_tracking()
        device = torch.device("cuda", context.device)
        return Graphs(function, device, has_one_lane=options.get("lanes") == 1, stateless=stateless)
    except cushare.CudaError:
        raise
    except Exception as error:
        if options.get("graphs", True):
            _logger.warning(
                "every request runs without a graph, since PyTorch %s lacks a private call that graphs need, or has "
                "changed it (%s: %s): cushare is tested with PyTorch 2.11",
                torch.__version__,
                type(error).__name__,
                # A handler may keep the record, and an exception would keep every frame with it.
                str(error),
            )
        options["graphs"] = False
        return None


def check_pools(device: int) -> None:
    from cushare._torch.pool import Pool

    pool = Pool(device)
    with pool.in_use():
        pass
    if pool.segments():
        raise RuntimeError("a new pool has segments")


def check_tracking() -> None:
    from cushare._torch.operands import OperandRecorder
    from cushare._torch.watch import has_tensors

    tensor = torch.zeros(1, device="cpu")
    recorder = OperandRecorder("cpu")
    with recorder.recording():
        tensor.add_(1)
    reference = weakref.ref(tensor.untyped_storage())
    if [operand.storage for operand in recorder.operands() if operand.is_written] != [reference]:
        raise RuntimeError("a dispatch mode did not see an operator")

    storage = reference()
    if storage is None or not has_tensors(storage):
        raise RuntimeError("a storage seems unused while its tensor lives")
    del tensor
    if has_tensors(storage):
        raise RuntimeError("a storage seems used after its tensor has gone")
