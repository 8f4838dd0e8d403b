"""Present a run's results."""
