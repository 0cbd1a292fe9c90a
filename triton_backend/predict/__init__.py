"""Rows through a fitted forest."""
