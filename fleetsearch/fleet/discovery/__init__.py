"""Finding the cluster, its hosts, and the devices on each."""
