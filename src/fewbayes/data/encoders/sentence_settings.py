"""What a sentence-transformers model's files say about turning a text into a vector."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from fewbayes.core.errors import InputError
from fewbayes.data.encoders.files import EncoderFiles
from fewbayes.data.encoders.recipe import Recipe

# Each pooling by its older flag, in the order in which those are joined.
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ON_THE_SENTENCE = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
# For each file: the settings that are followed or that change no vector, and those that must have one value.
_UNDERSTOOD: dict[str, tuple[set[str], dict[str, Any]]] = {
    "model": (
        {"__version__", "prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim"},
        {"model_type": "SentenceTransformer"},
    ),
    "Transformer": (
        {"max_seq_length", "do_lower_case", "unpad_inputs"},
        {
            "transformer_task": "feature-extraction",
            "module_output_name": "token_embeddings",
            "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
        },
    ),
    "Pooling": (
        {"word_embedding_dimension", "embedding_dimension", "include_prompt", "pooling_mode"}
        | {f"pooling_mode_{flag}" for flag in _POOLING_FLAGS},
        {},
    ),
    "Dense": (
        {"in_features", "out_features", "bias", "activation_function", "use_residual"},
        _ON_THE_SENTENCE,
    ),
    "Normalize": (set(), _ON_THE_SENTENCE),
}


class PostPoolingStage(NamedTuple):
    kind: str  # "Dense" or "Normalize"
    folder: Path
    activation: str = ""
    use_residual: bool = False


@dataclass(frozen=True)
class SentenceSettings:
    """The defaults are for a model that has no such files."""

    prompt: str = ""
    lower_case: bool = False
    most_tokens: int | None = None
    poolings: tuple[str, ...] = ("mean",)
    include_prompt: bool = True  # among the tokens that are pooled
    stages: tuple[PostPoolingStage, ...] = ()
    truncate_dim: int | None = None

    @classmethod
    def read(cls, files: EncoderFiles, recipe: Recipe) -> "SentenceSettings":
        def settings_of(kind: str, file: Path) -> dict[str, Any]:
            settings: dict[str, Any] = _json(file) or {}
            if recipe.version > 1:
                _refuse_unknown(files.name, kind, settings)
            return settings

        model = settings_of("model", files.folder / "config_sentence_transformers.json")
        transformer = settings_of("Transformer", files.folder / "sentence_bert_config.json")
        read = cls(
            _prompt(model, recipe),
            transformer.get("do_lower_case", False),
            transformer.get("max_seq_length"),
            truncate_dim=model.get("truncate_dim"),
        )
        for module in _json(files.folder / "modules.json") or ():
            kind, folder = module["type"].rpartition(".")[2], files.folder / module["path"]
            if kind not in _UNDERSTOOD:
                raise InputError(
                    f"The encoder {files.name!r} has a {kind} stage, and only Pooling, Dense and Normalize "
                    "are supported. Choose another, or embed the texts yourself and pass arrays."
                )
            if kind == "Transformer":
                continue
            if kind != "Normalize" and not (folder / "config.json").is_file():
                raise ValueError(f"the settings of its {kind} stage, {folder / 'config.json'}, are missing")
            stage = settings_of(kind, folder / "config.json")
            if kind == "Pooling":
                read = replace(
                    read, poolings=_poolings(stage), include_prompt=stage.get("include_prompt", True)
                )
            else:
                activation = stage.get("activation_function", "Tanh").rpartition(".")[2]
                added = PostPoolingStage(kind, folder, activation, stage.get("use_residual", False))
                read = replace(read, stages=(*read.stages, added))
        return read if recipe.version > 1 else read.as_first_version()

    def as_first_version(self) -> "SentenceSettings":
        return replace(
            self,
            poolings=tuple(each for each in _POOLING_FLAGS.values() if each in self.poolings),
            include_prompt=True,
            stages=tuple(stage._replace(use_residual=False) for stage in self.stages),
            truncate_dim=None,
        )


def _json(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else None


def _refuse_unknown(encoder: str, kind: str, settings: dict[str, Any]) -> None:
    followed, fixed = _UNDERSTOOD[kind]
    for name, value in settings.items():
        if name not in followed and value and value != fixed.get(name):
            raise InputError(
                f"The encoder {encoder!r} sets {name} to {value!r}, which is not supported. Choose another, "
                "or embed the texts yourself and pass arrays."
            )


def _prompt(model: dict[str, Any], recipe: Recipe) -> str:
    """The recipe has the text itself, or the name of one of the model's own prompts."""
    own: dict[str | None, str] = model.get("prompts") or {}
    if recipe.prompt is None:
        return own.get(model.get("default_prompt_name")) or ""
    prompt = own.get(recipe.prompt, recipe.prompt) or ""
    return prompt if recipe.version > 2 else prompt or recipe.prompt


def _poolings(stage: dict[str, Any]) -> tuple[str, ...]:
    if modes := stage.get("pooling_mode"):
        return (modes,) if isinstance(modes, str) else tuple(modes)
    if flagged := tuple(mode for flag, mode in _POOLING_FLAGS.items() if stage.get(f"pooling_mode_{flag}")):
        return flagged
    raise ValueError("its Pooling stage names no way to pool")
