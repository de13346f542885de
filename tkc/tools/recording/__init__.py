"""`tkc import --run`: record the Triton launches of a program, import them, and check them.

It takes three processes, so that neither the program nor a kernel can cost more than its own part.
They share a temporary folder, which `records` describes.

    In the command's                In the program's                In the checker's
    script      runs the program    startup     hooks, on import    checker     one launch at a time
    variants    launches to `.tk`   recorder    what is kept        contest     Triton against tkc
    checks      builds, verdicts    calls       a launch, decoded   memory      what a launch wrote
    table       the report          extraction  its source          timing      the race

The last two also use `arguments`, which saves and loads tensors, and `interpreting`. Only those two
import PyTorch and Triton, whose private parts are taken to be as in PyTorch 2.11 and Triton 3.6.
"""
