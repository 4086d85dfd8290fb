"""Writes a trace of the tensor storages that PyTorch allocates and frees."""
