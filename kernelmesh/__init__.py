"""A fleet of small devices learns one nonlinear predictor on a few bits per sample."""
