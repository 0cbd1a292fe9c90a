"""From values to bin edges and bins."""
