# A line here registers a method, under its class's name in lower case with hyphens (StreamingGP is
# "streaming-gp"). Type checkers, the shell, saving, `compare` and the contract tests all read this list.
# isort: skip_file

from fewbayes.methods.gp.hierarchical import HierarchicalGP as HierarchicalGP
from fewbayes.methods.gradient.maml import MAML as MAML
from fewbayes.methods.gradient.maml import MAMLNoise as MAMLNoise
from fewbayes.methods.amortised.versa import VERSA as VERSA
from fewbayes.methods.amortised.neural_process import NeuralProcess as NeuralProcess
from fewbayes.methods.amortised.alpaca import ALPaCA as ALPaCA
from fewbayes.methods.gradient.abml import ABML as ABML
from fewbayes.methods.gradient.platipus import PLATIPUS as PLATIPUS
from fewbayes.methods.gradient.emaml import EMAML as EMAML
from fewbayes.methods.gradient.bmaml import BFA as BFA
from fewbayes.methods.gradient.bmaml import BMAML as BMAML
from fewbayes.methods.gradient.agile import AGILE as AGILE
from fewbayes.methods.amortised.prototypes import Prototypes as Prototypes
from fewbayes.methods.new_classes.gaussian_classes import GaussianClasses as GaussianClasses
from fewbayes.methods.new_classes.weight_prior import WeightPrior as WeightPrior
from fewbayes.methods.new_classes.class_blend import ClassBlend as ClassBlend
from fewbayes.methods.single_task.logistic import Logistic as Logistic
from fewbayes.methods.single_task.laplace import Laplace as Laplace
from fewbayes.methods.continual.vi import VI as VI
from fewbayes.methods.single_task.dropout import Dropout as Dropout
from fewbayes.methods.single_task.ensemble import Ensemble as Ensemble
from fewbayes.methods.continual.vcl import VCL as VCL
from fewbayes.methods.continual.ewc import EWC as EWC
from fewbayes.methods.gp.streaming import StreamingGP as StreamingGP

_MODULES: dict[str, str]
