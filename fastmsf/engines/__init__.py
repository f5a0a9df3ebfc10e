"""What runs a network: pixels in, symbols and scores out."""
