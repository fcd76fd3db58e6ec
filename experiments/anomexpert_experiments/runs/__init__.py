"""One model trained with one seed, and the files that record it."""
