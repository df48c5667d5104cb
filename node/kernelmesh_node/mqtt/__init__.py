"""Samples from an MQTT broker, and predictions back to it."""
