"""Internal: any frame or matrix to checked columns, and columns to bins."""
