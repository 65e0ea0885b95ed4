"""The layers that the models share, one in each file.

A tensor is `<its layer's name>.<attribute>` in a checkpoint, and its layer's `initializers` give
its initial values. A model's own attributes have no prefix.
"""
