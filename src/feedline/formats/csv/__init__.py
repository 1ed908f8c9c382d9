"""CSV: layouts, cell types, and reading and writing with them."""
