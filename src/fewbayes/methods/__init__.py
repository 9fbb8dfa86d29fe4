"""Settings objects, one for each method. Pass one as `method=` to `fit` or `adapt`.

Listing a class in `__all__` registers it: the shell, saving, `compare` and the contract tests
all find it here.
"""

__all__: list[str] = []
