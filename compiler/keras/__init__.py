"""The Keras front end.

Containers read a file, dialects normalize it, and layers lower it to ops.
"""
