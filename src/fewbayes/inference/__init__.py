"""Mathematics that the methods share."""
