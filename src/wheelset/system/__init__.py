"""Files, processes, logs and errors."""
