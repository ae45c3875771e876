"""The bus's limits."""

from typing import Annotated

import attrs

from hostbus import MAX_RESULT_BYTES, Bounds

type Count = Annotated[int, Bounds(1, 2**53)]


@attrs.define(kw_only=True, eq=False)
class Settings:
    concurrency: Count = 64
    queue_limit: Count = 100_000
    record_limit: Count = 200_000
    result_bytes: Annotated[int, Bounds(1, MAX_RESULT_BYTES)] = MAX_RESULT_BYTES
    retention_seconds: Count = 30 * 24 * 3600
    grace_seconds: Annotated[float, Bounds(0, 3600)] = 5.0
