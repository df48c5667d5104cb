"""What each origin has published, and the versions that order it."""
