"""Python runs this as it starts. The checks start a hundred processes that import torch.

Over a third of such a start goes to the garbage collector, which walks through torch's objects
again and again, and once more at the exit.
"""

import atexit
import gc

gc.set_threshold(100_000, 20, 20)
atexit.register(gc.freeze)
