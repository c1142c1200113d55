"""The model in service: retraining, scoring, its history and its card."""
