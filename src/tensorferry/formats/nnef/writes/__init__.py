"""The graph's operators as NNEF's operations, by family. Importing a module fills the table.

Only what tract computes as the standard says is written, apart from `gather`, `cast` and `update`, which it lacks.
"""

from tensorferry.formats.nnef.writes import arithmetic, layers
from tensorferry.formats.nnef.writes.table import Shaped, writes

__all__ = ["Shaped", "arithmetic", "layers", "writes"]
