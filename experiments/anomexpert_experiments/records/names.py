"""The names of stored files, and of their columns."""

INDEX = "study.json"
PREDICTION_FILES = {"val": "val-predictions.csv", "test": "predictions.csv"}
COHORT = "cohort.csv"
COHORT_COLUMNS = ("case", "patient", "label", "split", "images")
TIED_TO = "tied_to"
"""In the cohort: the first of the patients who share images, directly or through others."""
METADATA_PREFIX = "sheet_"
LEARNING_CURVE, TRAINING_PATIENTS = "learning-curve-predictions.csv", "training_patients"
