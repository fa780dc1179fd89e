"""The kernels that test a card's bandwidth, memory, SMs and host link."""
