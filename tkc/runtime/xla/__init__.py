"""Call an op from a program that XLA has compiled. Only a call on JAX's arrays imports this.

ffi      XLA's C interface for foreign functions, through `ctypes`
calls    put an op in a traced program, and launch it when XLA calls back
"""
