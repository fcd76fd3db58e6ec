"""From pixels to one feature vector per image."""
