"""How an encoder is run, beyond what its files say."""

from dataclasses import dataclass

from fewbayes.data.files.images import GREY_DEPTHS

# A model keeps the version that it was made under, since it holds vectors made that way.
# Version 1 ignores sentence-transformers' include_prompt, use_residual and truncate_dim, and takes every
# deep picture to have 16 bits. Versions 1 and 2 take the name of an empty prompt for the prompt itself.
LATEST_VERSION = 3


@dataclass(frozen=True)
class Recipe:
    version: int = LATEST_VERSION
    prompt: str | None = None  # None is the model's default
    device: str = "cpu"

    @property
    def grey_depths(self) -> tuple[int, ...]:
        return GREY_DEPTHS if self.version > 1 else (16,)
