"""Screening grown trees, and reading them back."""
