"""The simulator, baselines, studies and the local demo."""
