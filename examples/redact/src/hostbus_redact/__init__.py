"""An example of post-execute policy: take secrets out of results before they are stored or shown."""

import re
from typing import Any

import attrs

from hostbus import Result, hookimpl


@attrs.frozen(kw_only=True, eq=False)
class Redact:
    """Replaces whatever matches one of `patterns`, which by default find AWS key ids and GitHub tokens."""

    patterns: tuple[str, ...] = attrs.field(default=(r"\bAKIA[A-Z0-9]{16}", r"\bgh[opsu]_[A-Za-z0-9]{36,}"))

    @patterns.validator
    def _must_compile(self, _: object, patterns: tuple[str, ...]) -> None:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.PatternError as error:
                raise ValueError(f"'patterns' has the bad expression `{pattern}`: {error}") from None

    @hookimpl
    async def hostbus_post_execute(self, result: Result) -> Result:
        if result.error:
            return Result.failure(result.error.code, self._clean(result.error.message))
        return Result(self._clean(result.value))

    def _clean(self, value: Any) -> Any:
        match value:
            case str():
                for pattern in self.patterns:
                    value = re.sub(pattern, "[redacted]", value)
            case list():
                return [self._clean(item) for item in value]
            case dict():
                return {self._clean(key): self._clean(item) for key, item in value.items()}
        return value
