"""Run SPIR-V through OpenCL, on an Intel GPU or on a CPU.

api          the libraries, their calls and their numbers
processors   which device to use, and its queues and memory
entries      build one entry of a module, and launch it
device       what the launcher sees
"""
