"""Arrow's IPC files and streams, which include Feather."""
