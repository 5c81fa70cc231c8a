"""Layers of well-known libraries, written as Keras code that the tracer runs like a user's."""
