"""The IR passes that only CUDA runs. ../codegen.py has their order."""
