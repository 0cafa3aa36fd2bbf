"""The plans of some small models on both targets, as text, so that review shows what a change to
the compiler does. `make plans` writes them anew.
"""
