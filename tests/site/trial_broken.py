raise RuntimeError("the disk library is missing")


def command():
    """A command that cannot be imported."""
