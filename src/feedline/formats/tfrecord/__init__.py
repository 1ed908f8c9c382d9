"""TFRecord: record framing, feature schemas, and the Example codec."""
