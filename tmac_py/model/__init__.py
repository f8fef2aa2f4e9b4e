"""What a MODEL argument means, and the file or the shapes that it leads to."""
