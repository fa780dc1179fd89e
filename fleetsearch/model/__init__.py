"""The wave model of a GEMM's time. Users of GuidedSampler import its Tile from here."""
