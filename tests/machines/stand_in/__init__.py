"""GPUs for a machine that has none. They compute on the CPU, and refuse what the real ones do.

with T4():
    torch.ones(2, device="cuda") + torch.ones(2)  # Refused
"""

from stand_in.device import Refused
from stand_in.old_mac import OldMac
from stand_in.t4 import T4

__all__ = ["T4", "OldMac", "Refused"]
