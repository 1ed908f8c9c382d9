"""Operators, a file for each family. They describe work; a `Run` carries it out."""
