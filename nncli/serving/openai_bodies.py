"""This module declares the bodies of OpenAI's routes.

An option that nncli lacks may only have the value that changes nothing. Any other is refused.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from nncli.serving.endpoint import without_nulls

_Text = Annotated[str, Field(min_length=1)]
_Stop = Annotated[str, Field(min_length=1, max_length=1000)]
_Zero = Annotated[float, Field(ge=0, le=0)]
_Count = Annotated[int, Field(ge=1)]


class _Object(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    _without_nulls = model_validator(mode="before")(without_nulls)


class _OpenAiBody(_Object):
    model: str | None = Field(None, description="Any name: the server has one model")
    user: str | None = None


class EmbeddingsBody(_OpenAiBody):
    input: _Text | Annotated[list[_Text], Field(min_length=1)]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, description="Only the model's own number")


class StreamOptions(_Object):
    include_usage: bool | None = None


class GenerationBody(_OpenAiBody):
    max_tokens: _Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: _Count | None = None
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Annotated[int, Field(ge=1, le=1)] | None = None
    frequency_penalty: _Zero | None = None
    presence_penalty: _Zero | None = None
    logit_bias: Annotated[dict[str, Any], Field(max_length=0)] | None = None


class CompletionBody(GenerationBody):
    prompt: str | Annotated[list[str], Field(min_length=1)]
    best_of: Annotated[int, Field(ge=1, le=1)] | None = None
    echo: Literal[False] | None = None


class TextPart(_Object):
    type: Literal["text"]
    text: str


class ChatMessage(_Object):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]
    name: str | None = None
    annotations: Annotated[list[Any], Field(max_length=0)] | None = None
    tool_calls: Annotated[list[Any], Field(max_length=0)] | None = None

    def for_template(self) -> dict[str, str]:
        parts = [self.content] if isinstance(self.content, str) else [x.text for x in self.content]
        role = "system" if self.role == "developer" else self.role
        name = {} if self.name is None else {"name": self.name}
        return {"role": role, "content": "\n".join(parts), **name}


class TextResponseFormat(_Object):
    type: Literal["text"]


class ChatBody(GenerationBody):
    messages: Annotated[list[ChatMessage], Field(min_length=1)]
    max_completion_tokens: _Count | None = None
    logprobs: Literal[False] | None = None
    store: Literal[False] | None = None
    response_format: TextResponseFormat | None = None
    tools: Annotated[list[Any], Field(max_length=0)] | None = None
    tool_choice: Literal["none", "auto"] | None = None
