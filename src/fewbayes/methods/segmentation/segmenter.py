"""What is known from some images with masks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fewbayes.core.precision import single_precision
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.methods.segmentation.canvas import Canvas
from fewbayes.methods.segmentation.head import SegmentationHead, fitted_head
from fewbayes.methods.segmentation.lighting import ExampleBrightness, Labels, Pixels
from fewbayes.methods.segmentation.patches import Encode
from fewbayes.methods.segmentation.scale import ImageScale
from fewbayes.methods.segmentation.views import MaskedView, views_of


@dataclass(frozen=True)
class Standard:
    """The first example's scale and lighting, which every image is brought to."""

    scale: ImageScale
    brightness: ExampleBrightness

    def canvas(self, pixels: Pixels, views: Sequence[MaskedView], encode: Encode) -> Canvas:
        known = [view.patches.features for view in views]
        return self.scale.canvas(pixels, self.brightness.lighting(pixels), known, encode)


@dataclass(frozen=True)
class Segmenter:
    standard: Standard
    views: tuple[MaskedView, ...]
    head: SegmentationHead

    @classmethod
    @single_precision()
    def learn(
        cls,
        examples: Iterable[tuple[Pixels, Labels]],
        classes: int,
        encode: Encode,
        seed: int,
        standard: Standard | None = None,
        earlier: Iterable[MaskedView] = (),
    ) -> "Segmenter":
        """From images with their labels, and from the views of `earlier` ones."""
        views = list(earlier)
        for image, (pixels, labels) in enumerate(examples, views[-1].image + 1 if views else 0):
            standard = standard or Standard(
                ImageScale.of_example(labels), ExampleBrightness.of(pixels, labels)
            )
            generator = torch_generator(seed, Stream.CODING, image)
            views += views_of(
                standard.canvas(pixels, views, encode), labels, classes, image, len(views), encode, generator
            )
        assert standard is not None
        return cls(standard, tuple(views), fitted_head(views, torch_generator(seed, Stream.POSTERIOR)))

    def canvas(self, pixels: Pixels, encode: Encode) -> Canvas:
        return self.standard.canvas(pixels, self.views, encode)
