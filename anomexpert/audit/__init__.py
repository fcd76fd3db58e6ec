"""What is wrong with a source, found before any training."""
