"""From a model and cases to predictions, with calibration and referral."""
