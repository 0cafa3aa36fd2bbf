"""Random graphs, run at several shapes and compared between implementations.

python -m fuzz --device cpu --count 100000      (from tests/)
"""
