"""The `search` command: the shape at which each device model multiplies fastest."""
