"""`tkc tune`: find the fastest settings of a kernel or an op for the sizes that matter.

For each *case*, which is one set of arguments, the kernel as its file stands gives the right
answer and the time to beat. Each point of the search space is then a *candidate*. Nothing proves
that other settings keep a kernel's meaning, so a winner's line claims only what has been checked.

    baseline      compile the kernel as it stands
    candidates    compile one, anywhere; it may not fit
    usage         what the kernel does with each parameter
    samples       data that can tell a wrong candidate from a right one, at any size
    comparison    whether two results agree
    bench         check and time candidates, in a process that they may crash or hang
    dirty         keep an op from passing on what its new memory happens to hold
    supervisor    start that process, and replace it
    journal       remember what came of each, so that an interrupted search resumes
    ranges        the sizes at which to try a winner
    prober        try it there, and on other strides and overlaps
    lines         a winner as a `variant` line
    search        all of that in order, and a play-off among the quickest
    variants_file put the lines among those that a file already has
"""

from tkc.tools.tune.samples import Case
from tkc.tools.tune.search import Request, tune

__all__ = ["Case", "Request", "tune"]
