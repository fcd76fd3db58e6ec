"""Reading and writing the project's own files."""
