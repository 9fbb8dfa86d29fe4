"""Model files of earlier formats, rewritten in memory as the current format has them."""
