"""Load an encoder and turn items into vectors.

Each registered model carries a renamed copy of this package. Imports here are therefore
relative, and reach only the modules that `registry.packaging` copies with it.
"""
