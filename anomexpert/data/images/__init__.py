"""From a file to pixels or features."""
