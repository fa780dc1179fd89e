"""The `advise` command: which sizes near a model's own run faster."""
