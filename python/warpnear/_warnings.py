import sys
import warnings


def warn_caller(message: str) -> None:
    """Issues a `RuntimeWarning` at the line that called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__package__")).partition(".")[0] == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)
