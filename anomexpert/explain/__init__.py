"""Why a model decided as it did: scores, figures and pages."""
