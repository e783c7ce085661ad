"""From Metal source to unoptimised LLVM IR: preprocessing, rewriting what is not C++, and running clang."""
