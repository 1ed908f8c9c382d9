"""What is fitted to a dataset: vocabularies, table encoders and statistics."""
