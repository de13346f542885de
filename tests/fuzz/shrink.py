"""Cut a failing kernel down to the lines that it needs to fail."""

import re
from dataclasses import replace


def shrink(case, still_fails):
    """Go from the last line to the first, since a line can go only after those that use it."""
    index = len(case.lines)
    while (index := index - 1) >= 0:
        candidates = (_tidied(replace(case, lines=lines)) for lines in _edits(case.lines, index))
        case = next(filter(still_fails, candidates), case)
    return case


def _edits(lines, index):
    line, end = lines[index], index + 1
    while end < len(lines) and lines[end].depth > line.depth:
        end += 1
    if line.needed or line.text == "pass":
        return
    before, after = lines[:index], lines[end:]
    yield before + after
    if inner := lines[index + 1 : end]:
        yield before + tuple(replace(each, depth=each.depth - 1) for each in inner) + after
    if line.simpler and line.simpler != line.text:
        yield (*before, replace(line, text=line.simpler), *after)


def _tidied(case):
    words = {word for line in case.lines for word in re.findall(r"\w+", line.text)}
    return replace(case, tensors=tuple(each for each in case.tensors if each.name in words))
