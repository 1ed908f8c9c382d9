"""Writing datasets: shards, an encoder for each format, and token files."""
