"""Timing launches on the device, and measuring the clock at which they ran."""
