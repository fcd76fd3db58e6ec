"""The diagnostic-accuracy report of one run or one test, made from its saved files alone."""
