"""The time of every public call, beside a yardstick measured in the same run."""
