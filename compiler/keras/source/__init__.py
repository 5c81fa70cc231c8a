"""Models that need their author's Python: `--source` runs it on stand-ins for Keras."""
