"""The `measure` command: the rates of the products that the user lists."""
