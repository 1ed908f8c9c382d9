"""Training: the Estimator, its checkpoints and model adapters, and mutable variables."""
