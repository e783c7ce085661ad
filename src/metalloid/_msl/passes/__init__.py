"""The IR passes that more than one target runs. pipeline.py says how a pipeline of them is run."""
