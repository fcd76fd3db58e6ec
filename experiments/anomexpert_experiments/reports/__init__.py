"""Tables, figures and pages, made from the saved files of a study alone."""
