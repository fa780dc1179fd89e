"""A kernel that compiles quickly, and notes each time that it is compiled."""

from fleetsearch_kernels.runtime.ptx import ptx


def make(instruction, record):
    with open(record, "a") as file:
        file.write("compiled\n")
    store = ptx(instruction, "", "l")

    def kernel(address):
        store(address)

    return kernel
