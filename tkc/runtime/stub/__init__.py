"""Launch on PyTorch tensors in straight-line code.

To evaluate a launch plan takes ten times as long as the driver does. But once
the *form* of a call is known (the types of its arguments, its keywords, its generics and its GPU),
all that is left is to read some integers, compare them, and pass them on. So after a call of a new
form has gone the long way, we print the kernel's launch plan as a Python function, its *stub*, with
all that the form decides folded away. For `x: f32[n]` it is like:

    v1, = args
    if type(v1) is not c1 or v1.dtype is not c2 or v1.device != c3: return False
    v2 = v1.numel()
    v3 = v1.data_ptr()
    if v3 % c4 == 0:
        fill(memory, 0, cdiv(v2, c5), 1, 1, c6, c7, c8, c9, stream, v3, v2)
        launch()
        return True

It remembers nothing of earlier calls, so new addresses, shapes and scalars cost nothing extra. The
exceptions are the search for overlap, which only permuted or interleaved tensors need, and the
order of variants that have costs.

Two rules keep it safe. It never reports a mistake: where the plan would refuse or launch nothing,
or a tensor has no memory to read, it gives False, and the call goes the long way. And nothing from
the manifest is in its text: variables are numbered, and constants are objects that it refers to.

    code, plans     the text, and the steps of a plan
    tensors         the steps that read PyTorch's tensors
    layouts         remembered answers about overlap
    kernels, ops    the stubs that a caller's arguments reach
    bodies          an op's steps, on plain values, so for the arrays of any framework
    callees         the plan of each kernel that those steps call
"""
