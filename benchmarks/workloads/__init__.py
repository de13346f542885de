"""The kernel library beside the vendors' libraries, on the workloads of language models.

    workload    what a workload is: its builds, its race and its goals
    bench       what a workload makes its tensors with
    racing      checks each contender, and times those that are right
    workers     processes that outlive a fault or a hang
    report      a line for each workload

Each module in `FAMILIES` lists its workloads in `WORKLOADS`.
"""

FAMILIES = (
    "dense",
    "grouped",
    "fp8",
    "quantized",
    "attention",
    "backward",
    "training",
    "decode",
    "sampling",
    "clusters",
)
