"""Detection of the ``ReplayBuffer`` writes that bypass its storage's ``set``."""

import inspect
import sys
import traceback
from itertools import islice

from torchrl.data import ReplayBuffer

_COLUMN_WRITE_METHODS = {
    inspect.unwrap(method).__code__: method.__name__
    for method in (ReplayBuffer.__setitem__, ReplayBuffer.set_, ReplayBuffer.set_at_, ReplayBuffer.update_)
}


def find_column_write_method() -> str | None:
    """Return the name of the ``ReplayBuffer`` method on the call stack that writes into ``storage[:]``, if any.

    ``buffer[key] = value``, ``set_``, ``set_at_`` and ``update_`` read all rows and modify the result without calling
    the storage's ``set``, so a storage cannot otherwise distinguish them from a read.
    """
    codes = (frame.f_code for frame, _ in islice(traceback.walk_stack(sys._getframe()), 10))
    return next((_COLUMN_WRITE_METHODS[code] for code in codes if code in _COLUMN_WRITE_METHODS), None)
