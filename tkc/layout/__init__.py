"""Linear layouts: where each element of a block lives, as maps over GF(2).

    bits          positions within a block, and the algebra on them
    parts         the boxes that slices pick
    distributed   elements among registers, lanes and warps
    matrices      what each thread needs of a dot's operands
    shared        elements in shared memory, and the swizzles that avoid bank conflicts
    exchange      what it takes to change one layout into another

This package knows nothing of the IR, and takes a warp of any width.
"""
