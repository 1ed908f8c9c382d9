"""Reading CSV: finding each file's table, choosing the columns' types, and decoding the cells."""
