"""Checks a certificate. Nothing here may import the search."""
