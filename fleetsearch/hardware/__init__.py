"""What devices can do: peaks, memory, clocks and the roofline. Pure arithmetic."""
