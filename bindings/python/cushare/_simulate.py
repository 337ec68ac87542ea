"""Runs a command in which every CUDA library finds the simulator as its driver."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cushare

_DRIVER_NAMES = ("libcuda.so", "libcuda.so.1")
# That library makes cubins, which the simulator cannot run. Where it seems broken, Numba links through the driver.
_LINKER_NAMES = ("libnvJitLink.so.12", "libnvJitLink.so.13")


def run(command: Sequence[str]) -> int:
    """Returns the command's status, as a shell gives it."""
    with tempfile.TemporaryDirectory(prefix="cushare-") as folder:
        for name in _DRIVER_NAMES + _LINKER_NAMES:
            Path(folder, name).symlink_to(cushare.simulator_path())
        library_path = os.pathsep.join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")]))
        environment = {**os.environ, "CUSHARE_DRIVER": "sim", "LD_LIBRARY_PATH": library_path}
        try:
            child = subprocess.Popen(command, env=environment)
        except OSError as error:
            raise cushare.NotFoundError(f"`{command[0]}` could not be started: {error.strerror}") from None
        # The terminal sends Ctrl-C to the child as well.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _frame: child.send_signal(number))
        status = child.wait()
    return status if status >= 0 else 128 - status
