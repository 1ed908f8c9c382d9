"""Each module here has `WORKLOADS`, and imports a peer only inside that peer's function."""
