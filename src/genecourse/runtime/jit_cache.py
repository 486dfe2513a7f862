"""The disk cache of compiled kernels. No other module uses Numba's private cache API.

Numba's ``cache=True`` is keyed on the kernel's file alone, so it would load stale machine code
after a change to a helper in another file. Replacing the key needs these private attributes:

- ``dispatcher._cache``
- ``dispatcher._cache._load_overload``
- ``dispatcher._cache._cache_file._source_stamp``

If a Numba release lacks one of them, kernels are compiled in every process instead.
"""

import functools
import hashlib
import logging
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

_RUNTIME_DIRECTORY = Path(__file__).parent

# A cache file may belong to another user, or be truncated after a power failure.
_CACHE_FILE_ERRORS = (OSError, pickle.UnpicklingError, EOFError)

_CACHED_HINT = "Later runs load the compiled code from a cache."
_READ_ONLY_HINT = "Set NUMBA_CACHE_DIR to a writable directory to compile only once."
_UNSUPPORTED_HINT = "Caching is not supported with this Numba version; upgrade genecourse."


def attach_disk_cache(dispatcher: Any) -> None:
    """Give a Numba dispatcher a disk cache, or leave it uncached if that is not possible.

    The cache key covers every ``.py`` file in the kernel's directory and in `genecourse.runtime`.
    """
    if not hasattr(dispatcher, "_cache"):
        logger.debug("%r is not cached: it has no _cache attribute.", dispatcher)
        return
    null_cache = dispatcher._cache
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # Numba found no writable cache directory.
        dispatcher._cache = _DisabledCache(null_cache, _READ_ONLY_HINT)
        return
    cache = dispatcher._cache
    cache_file: Any = getattr(cache, "_cache_file", None)
    if not (hasattr(cache, "_load_overload") and hasattr(cache_file, "_source_stamp")):
        dispatcher._cache = _DisabledCache(null_cache, _UNSUPPORTED_HINT)
        return
    kernel_directory = Path(dispatcher.py_func.__code__.co_filename).parent
    cache_file._source_stamp = (_hash_sources(kernel_directory), _hash_sources(_RUNTIME_DIRECTORY))
    dispatcher._cache = _DiskCache(cache)


class _CacheProxy:
    """Forwards to a Numba cache every attribute that a subclass does not define."""

    def __init__(self, numba_cache: Any) -> None:
        self._numba_cache = numba_cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._numba_cache, name)


class _DiskCache(_CacheProxy):
    """A disk cache that treats an unreadable file as a miss, and logs each miss."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # The public method first imports all of Numba's compiler, which a hit does not need.
            compiled = self._numba_cache._load_overload(signature, context)
        except _CACHE_FILE_ERRORS:
            compiled = None
            with suppress(OSError):
                self._numba_cache.flush()
        if compiled is None:
            _log_compilation_once(_CACHED_HINT)
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            self._numba_cache.save_overload(signature, compiled)
        except _CACHE_FILE_ERRORS as error:
            logger.debug("Compiled code was not cached: %s", error)


class _DisabledCache(_CacheProxy):
    """A cache that always misses, and logs `hint` to explain why."""

    def __init__(self, null_cache: Any, hint: str) -> None:
        super().__init__(null_cache)
        self._hint = hint

    def load_overload(self, signature: Any, context: Any) -> None:
        _log_compilation_once(self._hint)


@functools.cache
def _hash_sources(directory: Path) -> str:
    """Return the SHA-256 digest of all ``.py`` files directly in `directory`."""
    sources = (path.read_bytes() for path in sorted(directory.glob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


@functools.cache
def _log_compilation_once(hint: str) -> None:
    logger.info("Compiling for this processor, which takes several seconds. %s", hint)
