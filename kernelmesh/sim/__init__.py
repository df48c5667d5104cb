"""The simulator, the local demo and the compose fleet."""
