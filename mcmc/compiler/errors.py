"""The errors for a function that cannot be compiled."""


class TraceError(TypeError):
    """The function applies an operation to its parameters that cannot be traced."""

    source_location: tuple[str, int] | None = None
    """The file and line of the cause, if the traceback does not show them."""


class TraceLimitError(TraceError):
    """The function exceeds a limit on the number of operations or on the size of an array."""
