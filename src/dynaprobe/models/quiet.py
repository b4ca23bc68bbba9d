"""Keep the model libraries from printing, and from changing the caller's logging. Imports no torch."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def preserve_logging() -> Iterator[None]:
    """Drop log records below ERROR, and keep libraries from configuring the root logger.

    Importing granite-tsfm calls `logging.basicConfig(level=INFO)`, which does nothing while a handler exists.
    """
    disabled_level, placeholder = logging.root.manager.disable, logging.NullHandler()
    logging.disable(max(disabled_level, logging.WARNING))
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        logging.disable(disabled_level)
