"""The operators that are run. Each workload is a function that launches some Triton kernels.

It is called many times in one process, with its sources on `sys.path`. Only that process imports
its module, and so PyTorch.
"""

from dataclasses import dataclass

from benchmarks.replay import sources


@dataclass(frozen=True)
class Workload:
    library: str
    name: str  # MODULE.FUNCTION, in this package
    needs: tuple[sources.Source, ...] = ()


_FLA = sources.FLA, sources.EINOPS
WORKLOADS = (
    Workload("tutorials", "tutorials.attention", (sources.ATTENTION,)),
    Workload("tutorials", "tutorials.grouped_matmul", (sources.GROUPED_MATMUL,)),
    Workload("tutorials", "tutorials.layer_norm", (sources.LAYER_NORM,)),
    Workload("tutorials", "tutorials.matmul", (sources.MATMUL, sources.PERSISTENT_MATMUL)),
    Workload("fla-0.6.0", "fla.gated_delta_rule", _FLA),
    Workload("fla-0.6.0", "fla.delta_rule", _FLA),
    Workload("fla-0.6.0", "fla.gla", _FLA),
    Workload("fla-0.6.0", "fla.kda", _FLA),
    Workload("fla-0.6.0", "fla.others", _FLA),
    Workload("fla-0.4.2", "fla.block_pointers", (sources.OLD_FLA, sources.EINOPS)),
    Workload("inductor", "inductor.flex"),
    Workload("inductor", "inductor.gpt"),
    Workload("inductor", "inductor.llama"),
    Workload("inductor", "inductor.resnet"),
    Workload("liger", "liger.llama", (sources.LIGER,)),
)
