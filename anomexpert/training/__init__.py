"""How a model works with a Trainer: its data, losses, optimiser and evaluation steps."""
