"""Many runs from one YAML: planning them, and carrying them out."""
