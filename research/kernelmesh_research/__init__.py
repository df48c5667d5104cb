"""The papers' studies, their baselines, and the accuracy benchmark."""
