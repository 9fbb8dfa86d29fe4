"""Pictures of arrays. Sizes, colours and limits here are choices of layout, and affect no result."""
