"""The `screening-plugins compare` command."""
