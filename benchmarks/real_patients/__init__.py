"""The default model on real patients, against boosting on counts and against MEDS-Tab."""
