"""tkc's own devices, and those that only the tests have."""

import tkc

EMULATOR, MENDED_EMULATOR = EMULATORS = ("emulator", "mended-emulator")  # of AMD's GPUs


def load(manifest, device):
    if device not in EMULATORS:
        return tkc.load(manifest, device=device)
    from backends.amd import emulator

    return emulator.load(manifest, mended=device == MENDED_EMULATOR)
