"""A model of LLVM IR text, and the questions that passes ask of it. It holds no pass."""
