"""The jobs of wide.py.

Each takes a size, prepares its input, and returns the call to time, or that and a peer's.
"""
