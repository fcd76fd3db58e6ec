"""What a model takes from its Trainer: its data, its optimiser and its schedule."""
