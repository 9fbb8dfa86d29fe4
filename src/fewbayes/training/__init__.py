"""One training loop for any loss: stopping, checkpoints and several processes."""
