"""The settings that all gradient methods have."""

from dataclasses import dataclass

from torch import nn

from fewbayes.core.errors import InputError
from fewbayes.likelihoods.torch_family import LikelihoodFunction
from fewbayes.methods.base import Method, Traits
from fewbayes.methods.episodic import EpisodicMethod
from fewbayes.methods.settings import within

TRAITS = Traits(new_classes=True, no_examples=True, shaped_inputs=True, shaped_targets=True)
STEP_SIZES = ("fixed", "per-layer", "per-weight")
MOST_STEPS = 10_000  # a budget of time, so that a mistyped setting is refused


@dataclass(frozen=True, kw_only=True)
class GradientMethod(EpisodicMethod):
    """Settings of the methods that adapt by gradient steps.

    Attributes:
        network: Your own module, which is copied. By default a perceptron for vectors, and a
            convolutional network for images.
        hidden: The built-in network's widths: (64, 64) units, or (64, 64, 64, 64) filters.
        inner_steps: Gradient steps on a task's examples.
        prediction_steps: The same once training is over, if it is to differ.
        inner_lr: Their size, on the mean squared error or cross-entropy. By default it is measured
            from the network and the data, and the loss is Huber's beyond 3 standard deviations.
        exact_rank: For one number a row, the last layer is solved exactly along this many learnt
            directions, and the steps move the features. The papers have no such step, and 0 gives their
            form. By default it is 8, and the built-in network has smooth units. It is 0 if you give
            `inner_lr` or a `likelihood`, take no steps, or have a network that is not learnt features
            followed by an `nn.Linear`.
        first_order: Leave second derivatives out of the meta-gradient.
        memory_mb: A step whose tasks would need more is split into chunks, with the same gradient.
        likelihood: Maps the network's outputs (rows, ...) to a `torch.distributions.Distribution` over
            the target as given, unscaled. Inner steps then descend its mean negative log-likelihood.
            A built-in network gets the fewest outputs that it takes. Predictions are not recalibrated.
    """

    _traits = TRAITS

    learning_rate: float = within(3e-3, 0)
    network: nn.Module | None = None
    hidden: tuple[int, ...] | None = within(None, 1, 65_536, whole=True)
    inner_steps: int = within(3, 0, MOST_STEPS)
    prediction_steps: int | None = within(None, 0, MOST_STEPS, whole=True)
    inner_lr: float | None = within(None, 0)
    exact_rank: int | None = within(None, 0, 1024, whole=True)
    first_order: bool = False
    memory_mb: int = within(256, 1)
    likelihood: LikelihoodFunction | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given, owner = self.likelihood, type(self).__name__
        if given is not None and not callable(given):
            raise InputError(
                f"{owner}(likelihood={given!r}) will not work; pass a function from the network's outputs "
                "to a distribution, such as lambda outputs: Poisson(outputs.exp())."
            )
        if isinstance(given, nn.Module) and any(weight.requires_grad for weight in given.parameters()):
            raise InputError(f"{owner} would not learn the likelihood's weights; move them into the network.")

    @property
    def _scales_target(self) -> bool:
        return self.likelihood is None and super()._scales_target


def check_gamma_prior(method: Method, *names: str) -> None:
    for name in names:
        if len(value := getattr(method, name)) != 2:
            raise InputError(
                f"{type(method).__name__}({name}={value!r}) will not work; pass a Gamma's (shape, rate)."
            )
