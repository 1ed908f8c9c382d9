"""What `feedline inspect` finds out about files, and the ways to show it."""
