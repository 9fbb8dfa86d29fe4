"""Pictures to vectors, with the model's own resizing, scaling and pooling; or to a vector for each patch."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from fewbayes.data.encoders.files import EncoderFiles
from fewbayes.data.encoders.loading import FILES_ONLY, load_model, quiet_transformers
from fewbayes.data.encoders.recipe import Recipe
from fewbayes.data.files.images import read_image_at

# Small batches stay in the processor's cache, and run faster than large ones.
_IMAGES_PER_BATCH = 4
_HEADROOM = 0.05  # beyond black and white, for the few pixels that lie there
# Depths of the layers that describe a patch, as shares of the whole, and their weights. Middle layers know
# more of texture than the last does; `benchmarks/masks/` chose them.
_LAYERS = {0.5: 0.5, 0.75: 1.0, 1.0: 1.0}


class ImageEncoder:
    def __init__(self, files: EncoderFiles, recipe: Recipe) -> None:
        self._recipe = recipe
        with quiet_transformers(files, "images") as transformers:
            self._model, self._has_pooler = load_model(transformers, files, recipe.device)
            # The backend is named, so that the vectors do not depend on whether torchvision is installed.
            self._processor = transformers.AutoImageProcessor.from_pretrained(
                files.folder, backend="pil", **FILES_ONLY
            )
            self.width = self._embed(self._prepared(Image.new("RGB", (64, 64)))).shape[1]

    def batches(
        self, paths: Sequence[str], where: Callable[[int], str]
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Positions in `paths` and their vectors."""
        for first in range(0, len(paths), _IMAGES_PER_BATCH):
            chosen = list(range(first, min(first + _IMAGES_PER_BATCH, len(paths))))
            pixels = [
                self._prepared(read_image_at(paths, each, where, self._recipe.grey_depths)) for each in chosen
            ]
            # Some processors keep a picture's proportions.
            same_size = len({each.shape for each in pixels}) == 1
            parts = [torch.cat(pixels)] if same_size else pixels
            yield chosen, torch.cat([self._embed(part) for part in parts])

    @torch.no_grad()
    def patches(self, pixels: Tensor, grid: tuple[int, int]) -> Tensor:
        """Features (*grid, width), from pixels (1 or 3, rows, columns) that lie from about 0 to 1."""
        model = getattr(self._model, "vision_model", self._model)
        side = getattr(model.config, "patch_size", 16)
        pixels, size = pixels[None].to(self._recipe.device), (side * grid[0], side * grid[1])
        pixels = functional.interpolate(pixels, size, mode="bicubic", antialias=True).expand(-1, 3, -1, -1)
        pixels = (_HEADROOM + (1 - 2 * _HEADROOM) * pixels).clamp(-_HEADROOM, 1 + _HEADROOM)
        mean, std = pixels.new_tensor([self._processor.image_mean, self._processor.image_std]).view(
            2, -1, 1, 1
        )
        # Some models take any size only when they are told to.
        any_size = dict.fromkeys(
            {"interpolate_pos_encoding"} & inspect.signature(model.forward).parameters.keys(), True
        )
        output = model((pixels - mean) / std, output_hidden_states=True, **any_size)
        states, layers = [*output.hidden_states[:-1], output.last_hidden_state], []
        for depth, weight in _LAYERS.items():
            state = states[round(depth * (len(states) - 1))][0]
            if state.ndim == 3:  # a convolutional network's
                state = functional.interpolate(state[None], grid, mode="bilinear")[0].flatten(1).T
            state = state[-grid[0] * grid[1] :]  # tokens for the whole image come first
            layers.append(weight * functional.normalize(state - state.mean(1, keepdim=True)))
        return torch.cat(layers, 1).unflatten(0, grid).cpu()

    def _prepared(self, image: Image.Image) -> Tensor:
        options = {"return_tensors": "pt", "input_data_format": "channels_last"}
        return self._processor(image, **options, **self._untrimmed(image))["pixel_values"]

    def _untrimmed(self, image: Image.Image) -> dict[str, Any]:
        """Options that spare a small picture the margin that many processors cut from photographs.

        A picture that has to be enlarged to fill the model's input has no pixels to spare.
        """
        crop = self._processor.crop_size if getattr(self._processor, "do_center_crop", False) else None
        if crop and self._processor.size.get("shortest_edge") and min(image.size) < crop["height"]:
            return {"size": {"shortest_edge": max(crop["height"], crop["width"])}}
        return {}

    @torch.no_grad()
    def _embed(self, pixels: Tensor) -> Tensor:
        output = getattr(self._model, "get_image_features", self._model)(
            pixel_values=pixels.to(self._recipe.device)
        )
        if self._has_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        # A classifier's checkpoint has no pooling layer, and its head reads the first token.
        states = output.last_hidden_state
        return states[:, 0] if states.ndim == 3 else states.mean((2, 3))
