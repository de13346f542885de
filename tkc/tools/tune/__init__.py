"""`tkc tune`: find the fastest settings of a kernel for the sizes that matter.

For each *case*, which is one set of arguments, the kernel as its file stands gives the right
answer and the time to beat. Each point of the search space is then a *candidate*:

    candidates    compile it, anywhere; it may not fit
    bench         check it and time it, in a process that it may crash or hang
    journal       remember what came of it, so that an interrupted search resumes
    search        all of that in order, and a play-off among the quickest
    lines         write the winners as `variant` lines
"""

from tkc.tools.tune.lines import variant_file
from tkc.tools.tune.search import Request, tune

__all__ = ["Request", "tune", "variant_file"]
