"""`mt.profile()` and `mt.compare()`. Most of this folder is imported on first use, to keep start-up quick."""
