"""What the host takes from a kernel. The kernel keeps within these, and the host checks."""

MAX_MESSAGE_BYTES = 16 << 20
MAX_VALUE_CHARACTERS = 46_000
MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the most that providers take.
