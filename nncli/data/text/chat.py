"""This module lays a conversation out by a tokenizer's chat template, and finds its answers.

An answer starts where the prompt for it ends, and runs through the next end token. So the template
need not mark it. A special token that a message spells stays text, and so cannot end a turn.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from nncli.data.text.tokenizer import Tokenizer
from nncli.diagnostics import NncliError, missing_extra
from nncli.sources.chunks import Array

Messages = Sequence[Mapping[str, Any]]

_SHAPE = 'write a list such as [{"role": "user", "content": "Hi"}, {"role": "assistant", ...}]'
_NO_TEMPLATE = "use `prompt` and `answer` with a `separator`, which needs no template"


class Example(NamedTuple):
    """An `Example` is a sequence of ids for a language model to learn from."""

    ids: list[int] | Array
    spans: Sequence[tuple[int, int]]
    """The start and stop of each run of ids that is scored. None starts at 0."""


def exchange(prompt: str, *answers: str) -> Messages:
    """Return a conversation of a user's message, and any answer."""
    replies = ({"role": "assistant", "content": answer} for answer in answers)
    return [{"role": "user", "content": prompt}, *replies]


def parse_messages(cell: str, name: str = "the cell") -> Messages:
    """Read a cell that holds a conversation as JSON. A key that is null counts as absent."""
    try:
        messages = json.loads(cell)
    except (ValueError, RecursionError):
        messages = None
    if not (isinstance(messages, list) and all(isinstance(each, dict) for each in messages)):
        raise NncliError(f"{name} is not a list of messages", help=_SHAPE)
    for number, message in enumerate(messages, 1):
        if not isinstance(message.get("role"), str):
            raise NncliError(f"message {number} has no `role`", help=_SHAPE)
        if message.get("tool_calls") and message.get("content") is None:
            message["content"] = ""
        if not isinstance(message.get("content"), str):
            raise NncliError(f"message {number} has no text as its `content`", help=_SHAPE)
    return [{key: x for key, x in each.items() if x is not None} for each in messages]


def render(tokenizer: Tokenizer, messages: Messages, *, prompts: bool) -> str:
    """Return the text for `Tokenizer.escaped_ids`. `prompts` adds the start of an answer."""
    if tokenizer.chat_template is None:
        raise NncliError("the tokenizer has no chat template", help=_NO_TEMPLATE)
    if find_spec("jinja2") is None:
        raise missing_extra("a chat template", "hub")
    from nncli.data.text.templates import compiled

    def escaped(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: escaped(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(escaped, value))
        return tokenizer.escaped(value) if isinstance(value, str) else value

    variables = {"messages": escaped(messages), "tools": None, "documents": None}
    variables |= dict(tokenizer.named_tokens, add_generation_prompt=prompts)
    try:
        return compiled(tokenizer.chat_template).render(variables)
    except Exception as error:  # a template is a program, and may raise anything
        advice = "check the messages' roles and their order against the model's template"
        raise NncliError(f"the chat template fails: {error}", help=advice) from None


def turn_end(tokenizer: Tokenizer) -> int:
    """Return the special token that the template puts after an answer."""
    after = render(tokenizer, exchange("question", "answer"), prompts=False).rpartition("answer")[2]
    special = {*tokenizer.special_ids.values(), *tokenizer.end_ids}
    if (end := next((x for x in tokenizer.ids(after) if x in special), None)) is None:
        raise NncliError("the chat template puts no end token after an answer", help=_NO_TEMPLATE)
    return end


def examples(tokenizer: Tokenizer, messages: Messages, ends: Collection[int]) -> Iterator[Example]:
    """Yield one example, or several if the template rewrites earlier turns as later ones come."""
    prompts = {
        turn: render(tokenizer, messages[:turn], prompts=True)
        for turn, message in enumerate(messages)
        if turn and message["role"] == "assistant"
    }
    if not prompts:
        advice = "only messages with the role `assistant` are learned"
        raise NncliError("the conversation has no answer to a message", help=advice)
    while prompts:
        whole = render(tokenizer, messages[: (last := max(prompts)) + 1], prompts=False)
        if not whole.startswith(prompts[last]):
            problem = "the chat template starts an answer in one way to ask and another to show it"
            raise NncliError(problem, help=_NO_TEMPLATE)
        ids = tokenizer.escaped_ids(whole)
        own = [prompts.pop(turn) for turn, text in [*prompts.items()] if whole.startswith(text)]
        starts = [max(1, shared_length(ids, tokenizer.escaped_ids(text))) for text in own]
        spans = []
        for start, bound in zip(starts, [*starts[1:], len(ids)], strict=True):
            if (end := next((at for at in range(start, bound) if ids[at] in ends), None)) is None:
                raise NncliError("the chat template does not end an answer", help=_NO_TEMPLATE)
            spans.append((start, end + 1))
        yield Example(ids, spans)


def shared_length(ids: Sequence[int], prefix: Sequence[int]) -> int:
    """Count the ids that both start with. A prompt's last token may merge with the answer."""
    pairs = enumerate(zip(ids, prefix, strict=False))
    return next((at for at, (own, other) in pairs if own != other), len(prefix))
