# mypy: disable-error-code="import-not-found"
"""Samples replies from a transformers model, computing nothing twice.

The rollouts of a group share their prompt, and often whole turns; each turn extends the one before. So the keys and
values of every sequence are kept until the next turn, and sequences share one row of the batch until they differ.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

import torch
from transformers import DynamicCache

from .errors import RlError
from .transcript import Sample

Tokens = tuple[int, ...]
Past = Any  # a tensor: layer, key or value, head, token, feature


@dataclass
class _Branch:
    """The requests that have had the same tokens so far."""

    requests: list[int]
    context: Tokens
    tokens: list[int] = field(default_factory=list)


def _cache(pasts: Any) -> Any:
    """From a tensor that has a batch before its heads."""
    return DynamicCache([(layer[0], layer[1]) for layer in pasts])


def _past(cache: Any, row: int, length: int) -> Past:
    layers = [torch.stack([layer.keys[row, :, -length:], layer.values[row, :, -length:]]) for layer in cache.layers]
    return torch.stack(layers)


class LocalSampler:
    """Make a new one whenever the weights have changed."""

    def __init__(self, model: Any, stop_tokens: Collection[int], temperature: float, seed: int) -> None:
        if set(getattr(model.config, "layer_types", None) or ["full_attention"]) != {"full_attention"}:
            raise RlError("this model has layers without full attention, which only vLLM can sample; set use_vllm")
        self._model = model
        self._stop_tokens = stop_tokens
        self._temperature = temperature
        self._random = torch.Generator(model.device).manual_seed(seed)
        self._pasts: dict[Tokens, Past] = {}

    def __call__(self, contexts: Sequence[Sequence[int]], budgets: Sequence[int]) -> list[Sample]:
        branches: dict[Tokens, _Branch] = {}
        for request, context in enumerate(map(tuple, contexts)):
            branches.setdefault(context, _Branch([], context)).requests.append(request)
        training = self._model.training
        self._model.eval()
        try:
            with torch.no_grad():
                logits = torch.cat([self._read(context) for context in branches])
                return self._write(list(branches.values()), logits, budgets)
        finally:
            self._model.train(training)

    def _read(self, context: Tokens) -> Any:
        """Returns the logits of the token that follows."""
        shared, known = max(((len(commonprefix([each, context[:-1]])), each) for each in self._pasts), default=(0, ()))
        cache = _cache(self._pasts[known][:, :, None, :, :shared]) if shared else DynamicCache()
        unread = torch.tensor([context[shared:]], device=self._model.device)
        output = self._model(input_ids=unread, cache=cache, use_cache=True, logits_to_keep=1)
        self._pasts[context] = _past(cache, 0, len(context))
        return output.logits[:, -1]

    def _batch(self, branches: Sequence[_Branch]) -> tuple[Any, Any]:
        """Pads on the left. Only what this turn writes will be of use in the next."""
        lengths = torch.tensor([len(branch.context) for branch in branches], device=self._model.device)
        width = int(lengths.max())
        pasts = [self._pasts[branch.context] for branch in branches]
        self._pasts = {}
        padded = [torch.nn.functional.pad(past, (0, 0, width - past.shape[-2], 0)) for past in pasts]
        mask = torch.arange(width, device=lengths.device) >= width - lengths[:, None]
        return _cache(torch.stack(padded, dim=2)), mask.long()

    def _draw(self, branch: _Branch, logits: Any) -> dict[int, list[int]]:
        """The requests that drew each token."""
        if self._temperature == 0:
            return {int(logits.argmax()): branch.requests}
        chances = torch.softmax(logits.float() / self._temperature, dim=-1)
        tokens = torch.multinomial(chances, len(branch.requests), replacement=True, generator=self._random)
        drawn: dict[int, list[int]] = {}
        for request, token in zip(branch.requests, tokens.tolist(), strict=True):
            drawn.setdefault(token, []).append(request)
        return drawn

    def _write(self, branches: list[_Branch], logits: Any, budgets: Sequence[int]) -> list[Sample]:
        samples: dict[int, Sample] = {}
        cache, mask = self._batch(branches)
        while True:
            parents, children = [], []
            for row, branch in enumerate(branches):
                for token, requests in self._draw(branch, logits[row]).items():
                    tokens = [*branch.tokens, token]
                    ended = [each for each in requests if token in self._stop_tokens or len(tokens) >= budgets[each]]
                    if ended:
                        samples |= dict.fromkeys(ended, Sample(tokens))
                        read = (*branch.context, *branch.tokens)
                        self._pasts[read] = _past(cache, row, len(read))
                    if len(ended) < len(requests):
                        parents.append(row)
                        children.append(_Branch([r for r in requests if r not in ended], branch.context, tokens))
            if not children:
                return [samples[request] for request in range(len(budgets))]

            if parents != list(range(len(branches))):
                cache.batch_select_indices(torch.tensor(parents, device=mask.device))
            branches, mask = children, torch.nn.functional.pad(mask[parents], (0, 1), value=1)
            logits = self._model(
                input_ids=torch.tensor([branch.tokens[-1:] for branch in branches], device=mask.device),
                attention_mask=mask,
                position_ids=mask.sum(dim=1, keepdim=True) - 1,
                cache=cache,
                use_cache=True,
            ).logits[:, -1]
