"""Names that every provider accepts."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable

_MAX_LENGTH = 64


def accepted_names(wanted: Iterable[str], is_taken: Callable[[str], bool] = lambda _: False) -> dict[str, str]:
    """A different acceptable name for each of *wanted*. One that is acceptable and free stays as it is."""
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in wanted}
    uses = Counter(plain.values())
    return {
        name: spelling
        if 0 < len(spelling) <= _MAX_LENGTH and not is_taken(spelling) and (spelling == name or uses[spelling] == 1)
        else f"{spelling[: _MAX_LENGTH - 9]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
        for name, spelling in plain.items()
    }
