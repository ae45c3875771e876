"""The code that runs in the kernel's process. That may be an older Python without hostbus, so it imports none of it."""
