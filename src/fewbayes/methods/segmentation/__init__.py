"""Segmenting images from a few masks, with an encoder's patches and with filters."""
