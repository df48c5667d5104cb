"""What a fleet agrees on: inputs, scaling, features and the file that holds them."""
