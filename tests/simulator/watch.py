"""Hold tkc's own code to the forms of `tcgen05` that calibration has covered."""

import functools
from pathlib import Path

from tkc.simulator import Module, device
from tkc.support.errors import KernelFault

FORMS = Path(__file__).parent / "calibration" / "forms"  # a file for each source


@functools.cache
def calibrated_forms():
    return {form for path in FORMS.glob("*.txt") for form in path.read_text().splitlines()}


class WatchedModule(Module):
    def launch(self, *args, **kwargs):
        super().launch(*args, **kwargs)
        if unknown := self.forms - calibrated_forms():
            raise KernelFault(f"no calibration covers {'; '.join(sorted(unknown))}")


def watch(shuffle=None):
    """Watch every launch on `device="sim"` in this process, and with a seed shuffle its warps."""
    device.Module = functools.partial(WatchedModule, shuffle=shuffle)
