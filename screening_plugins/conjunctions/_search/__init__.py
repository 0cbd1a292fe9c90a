"""Finds the best conjunction of given gates, and writes its certificate."""
