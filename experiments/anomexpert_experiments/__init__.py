"""Runs, studies and the command line."""
