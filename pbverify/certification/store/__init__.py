"""A run's folder: its record, its checkpoints, and the replay that rechecks it."""
