"""Samplers, the search loop and its storage."""
