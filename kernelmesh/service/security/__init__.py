"""Certificates, and what each role may do."""
