"""The cases of interfaces.py. Each takes a `Trial`, checks its own answer, and returns what it cost."""
