"""The compiler: turns Metal source into LLVM IR and signatures, for no device in particular. Start at compiler.py."""
