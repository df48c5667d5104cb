"""What a fleet agrees on: scaling, features and the file that holds them."""
