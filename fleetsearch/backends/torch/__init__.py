"""The backends that run on torch: its own operators, and a user's function."""
