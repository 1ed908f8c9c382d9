"""The engine: columns, blocks, cursors and the run that moves them."""
