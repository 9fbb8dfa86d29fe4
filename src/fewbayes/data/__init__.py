"""Reading users' data, coding it as tensors, and drawing episodes from it."""
