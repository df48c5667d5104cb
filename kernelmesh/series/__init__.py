"""Readings in time: steps, each site's history, forecast features and labels joined by time."""
