"""Sheets for the public data sets, from their publishers' files."""
