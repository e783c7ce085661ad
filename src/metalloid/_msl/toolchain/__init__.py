"""Runs clang and LLVM, loads the code that they make, and caches their results."""
