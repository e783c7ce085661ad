"""Token rewrites that turn Metal into C++, one file for each construct. pipeline.py has their order."""
