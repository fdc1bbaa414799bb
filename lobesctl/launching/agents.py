"""What each coding agent must be told. All of it goes in flags and variables that outrank the user's own settings."""

import json
from collections.abc import Callable, Iterator

from msgspec import Struct

from lobesctl.gateways import KEY_VARIABLE
from lobesctl.launching.models import Model, Offer

ASSUMED_CONTEXT = 32768
MAX_OUTPUT = 16384


class Setup(Struct, frozen=True, kw_only=True):
    """It holds no key, so it can be printed."""

    arguments: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    files: dict[str, str] = {}  # by the variable that gets its path, the text of a temporary file
    key_variable: str = KEY_VARIABLE


class Agent(Struct, frozen=True, kw_only=True):
    name: str  # of its program
    install: str
    configure: Callable[[str, Model, Model], Setup]  # from the URL, the model, and a model for chores such as titles
    opening: int  # about the tokens of its first request
    context: int  # the least that leaves it room to work
    calls_tools: bool = True
    reserved: tuple[str, ...] = ()  # flags that it takes only once, and that lobes needs

    def setup(self, offer: Offer) -> Setup:
        model, small = offer.model, offer.small
        # An agent may hand the small model a whole task, with its tools and the same limit on output.
        if not (small and (small.tools or not self.calls_tools) and context(small) >= self.opening + output(model)):
            small = model
        return self.configure(offer.gateway.url, model, small)

    def doubts(self, model: Model) -> Iterator[str]:
        """Why it may not work with that model."""
        if self.calls_tools and not model.tools:
            yield (
                f"{model.id} has no tool parser, and {self.name} can do nothing without tools. "
                "Set the lane's tool_parser, or name another with --model."
            )
        if model.max_model_len is None:
            yield (
                f"The context of {model.id} is not known, so {self.name} is told that it is {ASSUMED_CONTEXT}. "
                "Set the lane's context."
            )
        elif model.max_model_len < self.context:
            yield (
                f"{model.id} has a context of {model.max_model_len} tokens. {self.name} sends about {self.opening} "
                f"in its first request, and needs {self.context}. "
                "Raise the lane's context, or name another with --model."
            )


def context(model: Model) -> int:
    return model.max_model_len or ASSUMED_CONTEXT


def output(model: Model) -> int:
    """vLLM refuses a request whose prompt and limit on output pass the context together."""
    return min(MAX_OUTPUT, context(model) // 4)


def _claude(url: str, model: Model, small: Model) -> Setup:
    variables = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_MODEL": model.id,
        "ANTHROPIC_DEFAULT_OPUS_MODEL": model.id,
        "ANTHROPIC_DEFAULT_SONNET_MODEL": model.id,
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": small.id,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(context(model)),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(output(model)),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # it would begin each prompt differently, and spoil the prefix cache
    }
    # Any of these, left in the user's shell or settings, would send their key here or their prompts elsewhere.
    others = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_SMALL_FAST_MODEL")
    clouds = (f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY"))
    settings = {"apiKeyHelper": f"printenv {KEY_VARIABLE}", "env": variables | dict.fromkeys([*others, *clouds], "")}
    return Setup(arguments=("--settings", _json(settings)))


def _codex(url: str, model: Model, small: Model) -> Setup:
    provider = {"name": "lobes", "base_url": f"{url}/v1", "env_key": KEY_VARIABLE, "wire_api": "responses"}
    settings = {
        "model": model.id,
        "model_provider": "lobes",
        "model_context_window": context(model),
        **{f"model_providers.lobes.{name}": value for name, value in provider.items()},
        "model_providers.lobes.stream_max_retries": 100,  # or it gives up on a lane that restarts, after 26 s
        # These bring tools that only OpenAI's servers run or unpack.
        "web_search": "disabled",
        "features.multi_agent": False,
        "features.goals": False,
    }
    # A string, number or boolean of JSON is one of TOML too.
    return Setup(arguments=tuple(f"--config={name}={_json(value)}" for name, value in settings.items()))


def _opencode(url: str, model: Model, small: Model) -> Setup:
    models = {
        each.id: {
            "limit": {"context": context(each), "output": output(each)},
            "modalities": {"input": [kind for kind in each.inputs if kind in ("text", "image")], "output": ["text"]},
        }
        for each in (model, small)
    }
    options = {"baseURL": f"{url}/v1", "apiKey": f"{{env:{KEY_VARIABLE}}}"}
    config = {
        "model": f"lobes/{model.id}",
        "small_model": f"lobes/{small.id}",
        "enabled_providers": ["lobes"],
        "provider": {"lobes": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": models}},
    }
    return Setup(variables={"OPENCODE_CONFIG_CONTENT": _json(config), "OPENCODE_DISABLE_MODELS_FETCH": "1"})


def _aider(url: str, model: Model, small: Model) -> Setup:
    metadata = {
        f"openai/{each.id}": {
            "max_input_tokens": context(each) - output(each),
            "max_output_tokens": output(each),
            "litellm_provider": "openai",
            "mode": "chat",
        }
        for each in (model, small)
    }
    return Setup(
        arguments=(f"--model=openai/{model.id}", f"--weak-model=openai/{small.id}", f"--openai-api-base={url}/v1"),
        files={"AIDER_MODEL_METADATA_FILE": _json(metadata)},
        key_variable="AIDER_OPENAI_API_KEY",  # a project's .env would replace OPENAI_API_KEY
    )


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


AGENTS = {
    agent.name: agent
    for agent in (
        Agent(
            name="claude",
            install="npm install --global @anthropic-ai/claude-code",
            configure=_claude,
            opening=14000,
            context=65536,
            reserved=("--settings",),
        ),
        Agent(
            name="codex", install="npm install --global @openai/codex", configure=_codex, opening=7000, context=32768
        ),
        Agent(
            name="opencode",
            install="npm install --global opencode-ai",
            configure=_opencode,
            opening=8000,
            context=32768,
        ),
        Agent(
            name="aider",
            install="pipx install aider-chat",
            configure=_aider,
            opening=1000,
            context=8192,
            calls_tools=False,
        ),
    )
}
