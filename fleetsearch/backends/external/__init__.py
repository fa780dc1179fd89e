"""The backends whose times come from elsewhere: a user's program, or a table."""
