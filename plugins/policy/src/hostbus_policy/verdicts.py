"""From the rules that fit a call's steps to a verdict."""

from collections.abc import Mapping, Sequence

from hostbus import Ask, Call, Deny

from .rules import Rule
from .steps import File, Step
from .wildcards import Fit

type Rules = Mapping[str, Sequence[Rule]]  # By setting: deny, ask and allow.


def judge(call: Call, steps: Sequence[Step | None], rules: Rules, default: str) -> Deny | Ask | None:
    """The strictest of the steps' verdicts."""
    verdicts = [_judge_step(call, step, rules, default) for step in dict.fromkeys(steps)]
    return next((each for each in verdicts if isinstance(each, Deny)), None) or next(filter(None, verdicts), None)


def _judge_step(call: Call, step: Step | None, rules: Rules, default: str) -> Deny | Ask | None:
    def fitting(setting: str, fit: Fit) -> Rule | None:
        return next((rule for rule in rules[setting] if rule.fit(call.tool, step, call.session) == fit), None)

    subject = step or f"the tool {call.tool}"
    if rule := fitting("deny", Fit.YES):
        return Deny(
            f"the rule `{rule.text}` denies {subject}. Do not try it another way; tell the user if you need it."
        )
    if rule := fitting("ask", Fit.YES):
        return Ask(f"the rule `{rule.text}` asks about {subject}")
    if rule := fitting("deny", Fit.MAYBE) or fitting("ask", Fit.MAYBE):
        return Ask(f"the rule `{rule.text}` might apply to {subject}")
    only_reads = isinstance(step, File) and step.redirected and step.access == "read"  # Its command is judged too.
    if default == "allow" or only_reads or fitting("allow", Fit.YES):
        return None
    if default == "ask" or fitting("allow", Fit.MAYBE):
        return Ask(f"no rule allows {subject}")
    return Deny(f"no rule allows {subject}. Use what the preset allows, or tell the user what you need.")
