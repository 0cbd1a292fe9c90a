"""Internal: files as people save them, to columns of numbers and categories. It needs pandas and pyarrow."""

from screening_plugins._extras import require

require("pandas", "compare")
require("pyarrow", "compare")
