"""Reading samples from CSV and JSON Lines, in files and pipes."""
