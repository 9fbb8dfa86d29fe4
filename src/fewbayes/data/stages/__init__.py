"""The stages that turn a table's features into what a method takes. `pipeline.py` lists them."""
