"""Class names as evidence: an embedded name is one more example of its class, if the examples agree.

Each name is either informative or arbitrary. An informative one predicts its class's examples as the names
alone do, perhaps less surely; an arbitrary one does as well as chance. The share of informative names is
unknown and common to the task, so one odd example does not cost a class its name among many good ones.
"""

import math

import torch
from torch import Tensor

# The prior on the share of informative names. It is a judgement that most tasks have all or none.
_SHARES = (0.0, 0.5, 0.9, 1.0)
_SHARE_PRIOR = (0.55, 0.1, 0.1, 0.25)
_TEMPERING = (1.0, 0.5)  # the names' logits are equally likely to be right, or twice too confident
# A name is more typical of its class than an example is. Fitted to the same classes as `DefaultWeights`.
_GAIN_IN_SHARPNESS = 0.3


def informative(logits: Tensor, members: Tensor, named: Tensor) -> Tensor:
    """The probability (tasks, classes) that each name is informative.

    Takes the examples' `logits` from the names alone and their one-hot `members`, both (tasks, rows,
    classes), and which classes are `named` (classes,).
    """
    log_probs = torch.stack([(power * logits).log_softmax(2) for power in _TEMPERING]).logsumexp(0)
    log_ratios = log_probs + math.log(int(named.sum()) / len(_TEMPERING))
    log_bayes_factors = (log_ratios * members * named).sum(1)[..., None]
    shares = logits.new_tensor(_SHARES)
    as_informative = shares.log() + log_bayes_factors
    either = torch.logaddexp(as_informative, (1 - shares).log())
    share_posterior = (either.sum(1, keepdim=True) + logits.new_tensor(_SHARE_PRIOR).log()).softmax(2)
    return (share_posterior * (as_informative - either).exp()).sum(2) * named


def gain_from_names(with_names: Tensor, without: Tensor) -> Tensor:
    """A factor on logits whose default weights took names for examples, from each class's two counts."""
    return 1 + _GAIN_IN_SHARPNESS * (1 - without / with_names).mean()
