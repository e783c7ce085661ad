"""The IR passes that only the CPU runs. ../codegen.py has their order."""
