"""What the targets that write training programs share: losses, solvers and tied weights."""
