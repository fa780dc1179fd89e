"""Pages and exports, from stored studies alone."""

EXPORTED_ROWS = ("trials", "faults", "headline", "summary", "cards", "compute", "transfers")
