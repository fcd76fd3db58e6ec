"""Many runs from one YAML: planning them, and carrying them out."""

from pathlib import Path

STUDY_PRESETS = Path(__file__).with_name("presets")
DEFAULT_STUDY = "strong"
