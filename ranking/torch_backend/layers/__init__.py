"""The layers that the models share, one in each file.

A tensor's path of attributes is its name in a checkpoint, and its layer's `initializers` give its
initial values.
"""
