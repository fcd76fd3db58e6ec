"""From a recipe to a trained model. `anomexpert fit` and `AnomExpertCLI` both train here."""
