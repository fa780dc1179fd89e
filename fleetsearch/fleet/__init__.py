"""Ray, slots, dispatch and blame."""
