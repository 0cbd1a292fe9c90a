"""Margins, derivatives and held-out losses."""
