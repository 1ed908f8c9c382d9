"""String functions and vocabularies."""
