"""Growing trees a level at a time."""
