"""Intervals, trends, and when a loaded device's rate is steady."""
