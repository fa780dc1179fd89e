"""What runs beside the device: timing, the answer check and telemetry."""
