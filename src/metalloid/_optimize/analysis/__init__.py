"""Finds which memory each thread of a dispatch touches, and so which threads depend on each other."""
