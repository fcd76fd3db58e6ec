"""From a source to cases, to pixels, to features."""
