"""Race tkc against Triton on the launches that other people's libraries make.

workloads   the operators that are run, by library
sources     the libraries' code, which is downloaded
recording   hooks that see each launch of a Triton kernel
picks       the configuration that each autotuner is held to
building    `tkc import` and `tkc compile` of one launch
worker      one workload's process
contests    the calls to a worker, which outlive its faults and hangs
records     what passes between the processes
report      the CSV file and the summary

A launch is decoded, compared and timed by the code of `tkc import --run`, in `tkc.tools.recording`.
"""
