"""What passes between the processes. Nothing here needs PyTorch."""

from dataclasses import dataclass, field
from pathlib import Path

# tkc's two builds of a launch: with Triton's warps and stages, and with both left to tkc.
SAME, FREE = "same", "free"


@dataclass(frozen=True)
class Launch:
    """A Triton kernel, as one launch specialises it."""

    library: str
    kernel: str
    digest: str  # of the kernel's text, the signature, the warps and the stages
    path: Path
    signature: str  # as `tkc import` takes it
    num_warps: int
    num_stages: int

    @property
    def label(self) -> str:
        return f"{self.library}.{self.kernel[:70]}.{self.digest}"


@dataclass(frozen=True)
class Resources:
    num_warps: int
    num_stages: int
    registers: int
    spill_bytes: int
    shared_bytes: int


@dataclass
class Outcome:
    """How one contender did on one launch."""

    failure: str | None = None
    resources: Resources | None = None
    error: float | None = None  # the largest difference from Triton, as a share of what is allowed
    seconds: float | None = None


@dataclass
class Result:
    launch: Launch
    triton: Outcome = field(default_factory=Outcome)
    builds: dict[str, Outcome] = field(default_factory=dict)

    def speed(self, build: str) -> float | None:
        """Triton's time over tkc's. A build that failed has none."""
        theirs, ours = self.triton.seconds, self.builds[build].seconds
        return theirs / ours if theirs and ours else None
