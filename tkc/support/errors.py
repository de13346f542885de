"""The exceptions that tkc raises."""

from __future__ import annotations

from tkc.support.diagnostics import Diagnostic


class Error(Exception):
    """The base of every error that tkc raises."""


class CompileError(Error):
    """An error in the source or the options."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(diagnostic.render() for diagnostic in self.diagnostics)


class LaunchError(Error):
    """Arguments that the kernel does not admit. Nothing was launched."""


class ArtifactError(Error):
    """A damaged, missing or mismatched manifest or binary."""


class DeviceError(Error):
    """No usable GPU, or a failure in its driver."""


class KernelFault(Error):
    """A fault that was seen while a kernel ran, after which the device can go on."""


class LocatedFault(KernelFault):
    """A fault whose text is a whole diagnostic, which starts with its place in the source."""


class InternalError(Error):
    """A broken invariant: a bug in tkc, never in the user's kernel."""


class CompileWarning(UserWarning):
    """A kernel that compiled, but probably not as its author meant."""
