"""Finds a model, reads its weights and places them on a device."""
