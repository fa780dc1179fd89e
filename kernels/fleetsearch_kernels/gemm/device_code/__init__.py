"""What runs on the GPU. Each kernel module has a `make`, which freezes a variant into constants.

Numba keeps a tuple in registers only if every index into it is a constant. So whatever touches
each of a thread's accumulators is one intrinsic, whose text is generated.
"""
