"""The nine MIL baselines."""
