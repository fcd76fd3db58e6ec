"""`make speed`: this project beside the plain recipe, and beside the bare encoder."""
