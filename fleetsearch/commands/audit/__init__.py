"""The `audit` command: which cards are slow, wrong or missing."""
