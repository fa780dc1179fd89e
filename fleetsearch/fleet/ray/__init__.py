"""Starting or joining Ray, and pinning a worker to a device. No other package imports Ray."""
