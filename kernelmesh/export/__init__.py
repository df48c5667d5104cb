"""The shared model in forms that run without a fleet."""
