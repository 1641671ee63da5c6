"""This module declares the bodies of OpenAI's routes.

An option that nncli lacks may only have the value that changes nothing. Any other is refused.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from nncli.serving.endpoint import without_nulls


def _refuse_true(flag: bool) -> bool:
    """Unlike `Literal[False]`, this leaves 0 to be refused as no boolean."""
    if flag:
        raise ValueError("it is not supported")
    return flag


_Text = Annotated[str, Field(min_length=1)]
_Stop = Annotated[str, Field(min_length=1, max_length=1000)]
_Zero = Annotated[float, Field(ge=0, le=0)]
_Empty = Annotated[list[Any], Field(max_length=0)]
_AS_INTEGER = BeforeValidator(lambda x: int(x) if isinstance(x, float) and x.is_integer() else x)
"""JSON has one kind of number, so `5.0` is 5."""
_Integer = Annotated[int, _AS_INTEGER]
_Count = Annotated[int, Field(ge=1), _AS_INTEGER]
_One = Annotated[int, Field(ge=1, le=1), _AS_INTEGER]
_False = Annotated[bool, AfterValidator(_refuse_true), Field(json_schema_extra={"const": False})]


class _Object(BaseModel):
    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        json_schema_extra={"additionalProperties": {"type": "null"}},
    )

    _without_nulls = model_validator(mode="before")(without_nulls)


class _OpenAiBody(_Object):
    model: str | None = Field(None, description="Any name: the server has one model")
    user: str | None = None


class EmbeddingsBody(_OpenAiBody):
    input: _Text | Annotated[list[_Text], Field(min_length=1)]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: _Integer | None = Field(None, description="Only the model's own number")


class StreamOptions(_Object):
    include_usage: bool | None = None
    include_obfuscation: _False | None = None


class GenerationBody(_OpenAiBody):
    max_tokens: _Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1), _AS_INTEGER] | None = None
    """-1 and 0 keep all tokens."""
    seed: _Integer | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: _One | None = None
    frequency_penalty: _Zero | None = None
    presence_penalty: _Zero | None = None
    repetition_penalty: Annotated[float, Field(ge=1, le=1)] | None = None
    logit_bias: Annotated[dict[str, Any], Field(max_length=0)] | None = None


class CompletionBody(GenerationBody):
    prompt: str | Annotated[list[str], Field(min_length=1)]
    best_of: _One | None = None
    echo: _False | None = None
    suffix: Literal[""] | None = None


class TextPart(_Object):
    type: Literal["text"]
    text: str


class ChatMessage(_Object):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]
    name: str | None = None
    annotations: _Empty | None = None
    tool_calls: _Empty | None = None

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
    logprobs: _False | None = None
    store: _False | None = None
    response_format: TextResponseFormat | None = None
    tools: _Empty | None = None
    tool_choice: Literal["none", "auto"] | None = None
    parallel_tool_calls: bool | None = None
    top_logprobs: _Zero | None = None
    modalities: list[Literal["text"]] | None = None
    service_tier: Literal["auto", "default"] | None = None
    metadata: dict[str, str] | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
