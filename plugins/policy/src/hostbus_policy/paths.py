"""Matching a path, which is relative to the workspace, against a rule's pattern."""

from os.path import basename, expanduser, join, normpath, realpath
from pathlib import Path

from hostbus import Session
lazy from hostbus_sandbox import boundary_of

from .wildcards import ANY, UNKNOWN, Fit, matches, might_match

# ruff: noqa: PTH111, PTH118, PTH119  # Patterns are text, and pathlib would refuse an unknown `~name`.


def is_allowed(pattern: str, path: str, session: Session) -> bool:
    """Only the real path counts, and a relative pattern stays inside the workspace."""
    if UNKNOWN.search(path):
        return False
    real, workspace = _real(expanduser(path), session), session.workspace
    if "/" not in pattern and Path(real).is_relative_to(workspace) and matches(pattern, basename(real)):
        return True
    return any(matches(each, real) or matches(each, f"{real}/") for each in _anchored(pattern, workspace))


def widened(pattern: str, workspace: Path) -> set[str]:
    """*pattern* for `fit`: also a bare name in any folder, where its own links lead, and all that a folder holds."""
    pattern = pattern.rstrip("/") or "/"
    patterns = _anchored(pattern, workspace)
    patterns |= {realpath(each) for each in patterns}
    if "/" not in (name := pattern.removeprefix("**/")):
        patterns.add(f"*/{name}")
    return {form.casefold() for each in patterns for form in (each, join(each, "*"))}


def fit(patterns: set[str], path: str, session: Session) -> Fit:
    """The path as it is given counts, and so does the real one."""
    if UNKNOWN.search(path):  # An unknown part may hold `../`, so nothing before it counts.
        forms = {"/" + ANY + UNKNOWN.split(path)[-1].rpartition("./")[2]}
    else:
        spellings = {path, expanduser(path)}
        forms = {form for each in spellings for form in (normpath(join(session.workspace, each)), _real(each, session))}
    pairs = [(pattern, form.casefold()) for pattern in patterns for form in forms]
    if any(matches(*pair) for pair in pairs):
        return Fit.YES
    return Fit.MAYBE if any(might_match(*pair) for pair in pairs) else Fit.NO


def _real(path: str, session: Session) -> str:
    """In the sandbox /tmp is a folder of the session's own, whose links must be followed there."""
    named = session.workspace / path
    if named.is_relative_to(session.workspace) or "sandbox" not in session.host.hooks.plugins:
        return realpath(named)
    boundary = boundary_of(session)
    return str(boundary.name_of(boundary.locate(path)))


def _anchored(pattern: str, workspace: Path) -> set[str]:
    whole = normpath(join(workspace, expanduser(pattern) + "*" * pattern.endswith("/")))
    return {whole, whole.replace("/**/", "/")}
