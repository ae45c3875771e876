"""What a child may do. It is settled when the child is made, and checked from the store on every route."""

from fnmatch import fnmatchcase

import attrs

from hostbus import Ask, Call, ConfigError, Deny, Host, ModelError, Session, ToolError, suggest

from . import records
from .records import Agent, Profile
from .settings import Settings

_ON_OWN_JOBS = ("job_wait", "job_output", "job_kill")  # They reach only what the child itself has started.
_DELEGATING = ("agent", "agent_message", "agents")
_SHELL = "bash"


def narrowed(parent: Session, wanted: Profile) -> Profile:
    """*wanted* within the rights of *parent*. Asking for more is an error, so that nobody counts on it."""
    host, above = parent.host, records.of(parent)
    held = above.profile if above else Profile()
    node = wanted.node or held.node
    if held.node and node != held.node:
        raise ToolError("DENIED", f"Your subagents run on your own node, {held.node}. Leave `node` out.")
    if node is not None and node not in (nodes := _nodes(host)):
        advice = suggest(node, nodes) if nodes else "the user can list one under `nodes` of the plugin remote"
        raise ToolError("INVALID_INPUT", f"There is no node {node[:64]!r}; {advice}.")
    owned = [tool.name for tool in host.tools if _has(held, tool.name)]
    if node:  # The other tools would see this machine's files.
        owned = [name for name in owned if name in (_SHELL, *_DELEGATING, *_ON_OWN_JOBS)]
    if wanted.tools is not None:
        tools: list[str] | None = _chosen(wanted.tools, owned)
    else:
        tools = owned if node else held.tools
    return attrs.evolve(wanted, tools=tools, node=node)


def _has(profile: Profile, tool: str) -> bool:
    """Whoever may start subagents may also manage them."""
    given = profile.tools
    return given is None or tool in given or tool in _ON_OWN_JOBS or (tool in _DELEGATING and "agent" in given)


def _chosen(patterns: list[str], owned: list[str]) -> list[str]:
    left_out = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    taken = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"] * bool(left_out)
    names = {name for pattern in taken for name in _matching(pattern, owned)}
    return sorted(name for name in names if not any(fnmatchcase(name, pattern) for pattern in left_out))


def _matching(pattern: str, owned: list[str]) -> list[str]:
    if found := [name for name in owned if fnmatchcase(name, pattern)]:
        return found
    raise ToolError("DENIED", f"You cannot give this subagent the tool {pattern[:128]!r}; {suggest(pattern, owned)}")


def _nodes(host: Host) -> list[str]:
    shell = host.tools.get(_SHELL)
    return list(shell.parameters.schema["properties"].get("node", {}).get("enum", ())) if shell else []


def refusal(agent: Agent, tool: str, settings: Settings) -> Deny | None:
    if not _has(agent.profile, tool):
        return Deny(f"this subagent was not given {tool}. Do without it, or say in your report that you need it.")
    if tool in _DELEGATING and agent.depth >= settings.depth_limit:
        return Deny(f"subagents nest at most {settings.depth_limit} deep. Do the work yourself.")
    return None


def misplacement(agent: Agent, call: Call) -> Deny | None:
    node = agent.profile.node
    if node is None or call.tool != _SHELL:
        return None
    if node not in _nodes(call.session.host):  # The command would run here.
        return Deny(f"this subagent runs on the node {node}, which the preset no longer has. Report that.")
    if call.arguments.get("node") not in (None, node):
        return Deny(f"this subagent runs on the node {node} alone. Leave `node` out.")
    return None


async def question_about_model(call: Call, settings: Settings, *, by_child: bool) -> Ask | None:
    """Another model means another bill, and perhaps another company that reads the work."""
    model = call.arguments.get("model") if call.tool == "agent" else None
    if model is None or not (by_child or call.chosen_by_model) or model in settings.models:
        return None
    try:
        if model in dict(await call.session.models()):
            return None
    except ConfigError:
        pass
    return Ask(f"the model {model[:200]} is neither this session's nor among the `models` of the plugin subagents")


def check_tokens(session: Session, agent: Agent, settings: Settings) -> None:
    """A child spends the allowance of each of its ancestors too."""
    for number in agent.lineage[1:]:
        if payer := records.numbered(session.host.store, number):
            limit = min(settings.token_limit, payer.profile.token_limit or settings.token_limit)
            if payer.tokens >= limit:
                spent = f"The subagent {payer.name} and those under it have used {payer.tokens} tokens"
                raise ModelError(f"{spent}, and its `token_limit` is {limit}.", "TOKEN_LIMIT")
