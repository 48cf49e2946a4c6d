"""Adam and SGD: the step, in loops over epochs and lines, with an update after it."""
