"""The names of stored files, and of their columns."""

INDEX = "study.json"
PREDICTION_FILES = {"val": "val-predictions.csv", "test": "predictions.csv"}
HELD_OUT = "held-out-scores.csv"
"""In a test of a run: the scores on which the model's rule was fitted, with numbers for ids."""
EXAMPLES, EXAMPLES_INDEX, EXAMPLES_FORMAT = "examples", "examples.json", 1
"""The folder of the scans that a report shows, and the file in it that lists them."""
COHORT = "cohort.csv"
COHORT_COLUMNS = ("case", "patient", "label", "split", "images")
TIED_TO = "tied_to"
"""In the cohort: the first of the patients who share images, directly or through others."""
METADATA_PREFIX = "sheet_"
LEARNING_CURVE, TRAINING_PATIENTS = "learning-curve-predictions.csv", "training_patients"
