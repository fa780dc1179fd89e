"""The ways to multiply matrices on a device."""
