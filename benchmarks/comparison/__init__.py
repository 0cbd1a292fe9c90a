"""Screening against the hosts, tuning runs and other tuning-free boosters, over many tables."""
