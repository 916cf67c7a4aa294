def search() -> None:
    """Search."""
