"""A user's frozen weights, which a model file leaves out: they come back with the module."""

from torch import Tensor, nn

from fewbayes.core.errors import InputError
from fewbayes.core.tensor_file import digest
from fewbayes.networks.any_module import AnyModule

# Frozen weights of up to 64 KiB are saved, which lets any module of the same shape open the file.
MOST_TO_SAVE = 2**14


def frozen_weights(model: nn.Module, module: nn.Module | None) -> dict[str, Tensor]:
    """The model's copies of the weights that are frozen in `module`, if they are too many to save."""
    own = [] if module is None else module.named_parameters()
    endings = tuple(f".module.{name}" for name, weight in own if not weight.requires_grad)
    frozen: dict[str, Tensor] = {
        name: w for name, w in model.named_parameters() if name.endswith(endings) and not w.requires_grad
    }
    return frozen if sum(weight.numel() for weight in frozen.values()) > MOST_TO_SAVE else {}


def frozen_digest(model: nn.Module, frozen: dict[str, Tensor]) -> str | None:
    """A checksum of the frozen weights in use. Others may differ: peft keeps a random copy of the head."""
    networks = [each for each in model.modules() if isinstance(each, AnyModule)]
    unread = {id(each.module.get_parameter(name)) for each in networks for name in each.unread}
    return digest("", {name: w for name, w in frozen.items() if id(w) not in unread}) if frozen else None


def left_out(model: nn.Module, module: nn.Module | None, saved_digest: str | None) -> dict[str, Tensor]:
    """The weights that a file lacks, if those of `module` are the same that it was saved with."""
    frozen = frozen_weights(model, module) if saved_digest else {}
    if frozen_digest(model, frozen) != saved_digest:
        raise InputError(
            "it holds only the trained weights, and the frozen ones of this network are not those it was "
            "made with. Load the same pretrained weights, and freeze the same layers."
        )
    return frozen
