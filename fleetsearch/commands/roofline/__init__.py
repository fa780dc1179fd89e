"""The `roofline` command: a card's ceilings, and which of them limits a shape."""
