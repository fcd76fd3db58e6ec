"""Fitting a trained model to a new site, without any of its first images."""
