import pytest
import torch
from stand_in import T4, OldMac


@pytest.fixture
def gpu(request, monkeypatch):
    """The device type, which the package then chooses. The parameter says which GPU it is."""
    if request.param in ("t4", "old_mac"):
        with {"t4": T4, "old_mac": OldMac}[request.param]() as stand_in:
            yield stand_in.kind
        return
    kind = request.param.removeprefix("real_")
    if not {"cuda": torch.cuda, "mps": torch.backends.mps}[kind].is_available():
        pytest.skip(f"there is no real {kind} GPU")
    monkeypatch.setenv("CPO_DEVICE", kind)
    yield kind
