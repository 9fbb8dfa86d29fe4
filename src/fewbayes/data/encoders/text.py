"""Texts to vectors, pooled as a sentence-transformers model says, and otherwise by their mean."""

from collections.abc import Callable, Iterator, Sequence

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from fewbayes.core.feedback import note
from fewbayes.data.encoders.files import EncoderFiles
from fewbayes.data.encoders.loading import FILES_ONLY, load_model, quiet_transformers
from fewbayes.data.encoders.recipe import Recipe
from fewbayes.data.encoders.sentence_settings import PostPoolingStage, SentenceSettings

# Both are budgets of memory. Texts are grouped by their length in tokens, so that none needs padding.
_TOKENS_PER_BATCH = 1024
_TEXTS_SORTED_TOGETHER = 4096

# Each takes the states (texts, tokens, width) of texts of one length, so there is no padding to mask,
# and the tokens' positions, from 1.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, _: states[:, 0],
    "max": lambda states, _: states.amax(1),
    "mean": lambda states, _: states.mean(1),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(1) / states.shape[1] ** 0.5,
    "weightedmean": lambda states, positions: positions @ states / positions.sum(),
    "lasttoken": lambda states, _: states[:, -1],
}
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": lambda x: x,
    "Tanh": torch.tanh,
    "ReLU": torch.relu,
    "GELU": functional.gelu,
}


class TextEncoder:
    def __init__(self, files: EncoderFiles, recipe: Recipe) -> None:
        self._name, self._device = files.name, recipe.device
        with quiet_transformers(files, "text") as transformers:
            self._settings = settings = SentenceSettings.read(files, recipe)
            model, _ = load_model(transformers, files, recipe.device)
            self._model = model.get_encoder() if model.config.is_encoder_decoder else model
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(files.folder, **FILES_ONLY)
            # Given no tokenizer files, transformers makes one to which every word is unknown.
            if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):
                raise ValueError("it has no vocabulary")
            positions = getattr(model.config.get_text_config(), "max_position_embeddings", 512)
            stated = settings.most_tokens or min(self._tokenizer.model_max_length, positions)
            self._most_tokens = min([stated, *_tokens_with_positions(self._model)])
            self._unpooled = 0 if settings.include_prompt or not settings.prompt else self._prompt_length()
            self._stages = [_stage(each, recipe.device) for each in settings.stages]
            _, vectors = next(self.batches(["a"], str))
            self.width = vectors.shape[1]

    def batches(
        self, texts: Sequence[str], where: Callable[[int], str]
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Positions in `texts` and their vectors. A batch has texts of one length: nothing is padded."""
        cut = []
        for start in range(0, len(texts), _TEXTS_SORTED_TOGETHER):
            tokens = self._tokens(texts[start : start + _TEXTS_SORTED_TOGETHER])
            by_length: dict[int, list[int]] = {}
            for position, each in enumerate(tokens):
                by_length.setdefault(len(each), []).append(position)
            cut += [start + position for position in by_length.get(self._most_tokens, [])]
            for length, positions in by_length.items():
                size = max(1, _TOKENS_PER_BATCH // length)
                for first in range(0, len(positions), size):
                    chosen = positions[first : first + size]
                    vectors = self._embed(
                        torch.tensor([tokens[each] for each in chosen], device=self._device)
                    )
                    yield [start + position for position in chosen], vectors[:, : self._settings.truncate_dim]
        if cut:
            note(
                f"{self._name} reads only the first {self._most_tokens} tokens of a text; "
                f"{len(cut):,} reached that length (the first: {where(cut[0])})."
            )

    def _tokens(self, texts: Sequence[str]) -> list[list[int]]:
        prompted = [self._settings.prompt + text.strip() for text in texts]
        prompted = [text.lower() for text in prompted] if self._settings.lower_case else prompted
        return self._tokenizer(prompted, truncation=True, max_length=self._most_tokens)["input_ids"]

    def _prompt_length(self) -> int:
        """The prompt's tokens, counting an opening token but not a closing one."""
        tokens = self._tokens([""])[0]
        return len(tokens) - (tokens[-1] in self._tokenizer.all_special_ids)

    @torch.inference_mode()
    def _embed(self, tokens: Tensor) -> Tensor:
        inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        if hasattr(self._model, "get_text_features"):
            return self._model.get_text_features(**inputs).pooler_output
        states = self._model(**inputs).last_hidden_state
        first = min(self._unpooled, states.shape[1] - 1)
        positions = torch.arange(first, states.shape[1]).to(states) + 1
        values = torch.cat(
            [_POOLINGS[each](states[:, first:], positions) for each in self._settings.poolings], 1
        )
        for stage in self._stages:
            values = stage(values)
        return values


def _tokens_with_positions(model: nn.Module) -> Iterator[int]:
    """How many tokens each learnt table of positions holds. RoBERTa's start after that of its padding."""
    for name, table in model.named_modules():
        if name.endswith("embeddings.position_embeddings") and isinstance(table, nn.Embedding):
            yield table.num_embeddings - (0 if table.padding_idx is None else table.padding_idx + 1)


def _stage(stage: PostPoolingStage, device: str) -> Callable[[Tensor], Tensor]:
    if stage.kind == "Normalize":
        return functional.normalize
    if stage.activation not in _ACTIVATIONS:
        raise ValueError(f"its Dense stage's activation_function is {stage.activation}")
    saved = load_file(stage.folder / "model.safetensors")
    weights = {name: each.to(device, torch.float32) for name, each in saved.items()}

    def dense(x: Tensor) -> Tensor:
        output = functional.linear(x, weights["linear.weight"], weights.get("linear.bias"))
        output = _ACTIVATIONS[stage.activation](output)
        if not stage.use_residual:
            return output
        return output + (x if x.shape == output.shape else functional.linear(x, weights["residual.weight"]))

    return dense
