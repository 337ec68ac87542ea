"""Finds the GPU that PyTorch and a pipeline will share, and checks that they can."""

import torch

import cushare


def primary_context(device: int | str | torch.device | None) -> cushare.Context:
    """The context of a device as PyTorch names it, or of PyTorch's current one."""
    with cushare.preserve_context():
        return cushare.Context.primary(_index_of(device))


def require_gpu(*, graphs: bool) -> None:
    if not torch.cuda.is_available():
        raise cushare.NoDeviceError("PyTorch sees no GPU: it must be built for CUDA, and cannot use the simulator")
    backend = torch.cuda.get_allocator_backend()
    if graphs and backend != "native":
        raise cushare.InvalidArgumentError(
            f"graphs need PyTorch's native allocator, not {backend}: change PYTORCH_ALLOC_CONF, or pass graphs=False"
        )


def wait_for_weights(context: cushare.Context) -> None:
    """Lanes do not wait for PyTorch's streams, where the weights may still be on their way."""
    with context:
        torch.cuda.current_stream(context.device).synchronize()


def _index_of(device: int | str | torch.device | None) -> int:
    if isinstance(device, int):
        return device
    try:
        named = torch.device("cuda" if device is None else device)
    except (RuntimeError, TypeError) as error:
        raise cushare.InvalidArgumentError(f"`device` must be a number or a CUDA device: {error}") from None
    if named.type != "cuda":
        raise cushare.InvalidArgumentError(f"`device` must be a CUDA device, but is {named}")
    if named.index is not None:
        return int(named.index)
    return int(torch.cuda.current_device()) if torch.cuda.is_available() else 0
