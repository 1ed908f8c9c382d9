"""File formats: how their records are found and decoded."""
