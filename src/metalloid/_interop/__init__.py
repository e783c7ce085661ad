"""Shares arrays with other libraries, both ways and with no copy, by DLPack and `__cuda_array_interface__`."""
