"""Running a plan: preparing it, installing its tools, and running its steps in order."""
