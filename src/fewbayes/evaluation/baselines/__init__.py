"""What an analyst would fit without this library.

The baselines use none of the product's models, so that a fault in one of those cannot affect both sides
of a comparison. Their grids and limits are judgements that trade accuracy for time.
"""
