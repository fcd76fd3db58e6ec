"""The packaged presets, and how configs are merged. Nothing here imports torch."""
