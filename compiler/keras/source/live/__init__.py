"""Live models with code of their own, which runs on copies of their objects."""
