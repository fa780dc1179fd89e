"""Making random matrices on the device, and inspecting them there."""
