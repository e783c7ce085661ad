"""The IR passes that put the checker's hooks into a kernel. ../codegen.py has their order."""
