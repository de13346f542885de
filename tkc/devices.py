"""The devices by name, and which to take when none is named. Each is imported only when opened."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tkc.support.errors import ArtifactError, DeviceError
from tkc.support.targets import DEFAULT_TARGET, VENDORS_DEVICES, vendor

if TYPE_CHECKING:
    from tkc.artifact.manifest import Artifact, Binary
    from tkc.runtime.device import Device
    from tkc.runtime.gpus import Driver

GPU_DEVICES = ("cuda", "hip")  # those that take arrays on their GPUs
DEVICES = (*GPU_DEVICES, "opencl", "opencl:gpu", "opencl:cpu", "sim")
ANY_GPU = (*GPU_DEVICES, "opencl:gpu")


class Processor(NamedTuple):
    name: str
    arch: str  # the target that is made for it, if tkc has that


def check_device(name: object) -> None:
    if name not in DEVICES:
        choices = ", ".join(f'"{each}"' for each in DEVICES)
        raise DeviceError(f"`device` must be one of {choices}, but is {name!r}")


def find_processor(device: str) -> Processor:
    """The one that a launch on host arrays would go to. Without one, it raises `DeviceError`."""
    if device == "sim":
        return Processor("the simulator", DEFAULT_TARGET)
    if device not in GPU_DEVICES:
        from tkc.runtime.opencl.processors import open_processor

        return Processor(open_processor(device.partition(":")[2]).name, "spirv")
    driver = _open_driver(device)
    gpu = driver.gpu(driver.current_gpu())
    return Processor(gpu.name, gpu.arch)


def first_present(devices: Iterable[str] = ANY_GPU) -> str | None:
    for device in devices:
        try:
            find_processor(device)
        except DeviceError:
            continue
        return device
    return None


def open_device(device: str, artifact: Artifact, binaries: Sequence[Binary]) -> Device:
    if device == "sim":
        from tkc.simulator.device import SimulatorDevice

        return SimulatorDevice(artifact, binaries)
    if device not in GPU_DEVICES:
        from tkc.runtime.opencl.device import OpenClDevice

        return OpenClDevice(artifact, binaries, device.partition(":")[2])

    from tkc.runtime.gpu_device import GpuDevice

    return GpuDevice(_open_driver(device), artifact, binaries)


def open_default(artifact: Artifact, binaries: Sequence[Binary]) -> Device:
    """The first device of this machine that can run one of `binaries`."""
    refusals: list[ArtifactError | DeviceError] = []
    for device in devices_for(binary.target for binary in binaries):
        try:
            return open_device(device, artifact, binaries)
        except (ArtifactError, DeviceError) as refusal:
            refusals.append(refusal)
    if len(refusals) == 1:
        raise refusals[0]
    reasons = "".join(f"\n  {refusal}" for refusal in refusals)
    raise DeviceError(f"no device here runs `{artifact.manifest.source.file}`:{reasons}")


def devices_for(targets: Iterable[str]) -> list[str]:
    vendors = set(map(vendor, targets))
    return [device for each, device in VENDORS_DEVICES.items() if each in vendors]


def _open_driver(device: str) -> Driver:
    if device == "hip":
        from tkc.runtime.hip import open_hip

        return open_hip()

    from tkc.runtime.driver import open_driver

    return open_driver()
