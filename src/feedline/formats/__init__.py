"""File formats, each with its reader beside its writer, and the file handling they share."""
