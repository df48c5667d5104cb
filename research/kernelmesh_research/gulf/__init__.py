"""The Gulf of Mexico study: each site learns its own profile of the sea against depth."""
