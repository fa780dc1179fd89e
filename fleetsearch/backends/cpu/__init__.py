"""The backend that multiplies on the processor."""
