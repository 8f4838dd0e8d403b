"""The home folder, and the stage outputs within it."""
