"""The phantom: seeded, synthetic, ultrasound-like exams whose planes and findings are known."""

from anomexpert.data.phantom.exams import PHANTOM_VERSION, write_phantom

__all__ = ["PHANTOM_VERSION", "write_phantom"]
