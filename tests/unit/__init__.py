"""Logic alone: no test here waits on a clock."""
