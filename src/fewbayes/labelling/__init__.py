"""The local page for labelling."""
