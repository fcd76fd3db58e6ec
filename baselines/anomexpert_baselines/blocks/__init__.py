"""Layers that the baselines are built from."""
