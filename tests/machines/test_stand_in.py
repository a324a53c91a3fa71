"""The stand-ins refuse what the real devices refuse, and allow what they allow."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from stand_in import T4, OldMac, Refused
from torch import nn
from torch.nn import functional as F

from cpo_tutorial._support.devices import best_device, compute_type


def on(device, *shape):
    return torch.ones(shape, device=device)


def scatter(into, values):
    into[torch.tensor([0, 1])] = values


REFUSED = {
    "a sum": lambda: on("cuda", 2) + on("cpu", 2),
    "a keyword": lambda: torch.add(on("cuda", 2), other=on("cpu", 2)),
    "a list": lambda: torch.stack([on("cuda"), on("cpu")]),
    "a view": lambda: on("cuda", 2, 2).T[0].detach() * on("cpu", 2),
    "the GPU's scalar": lambda: on("cuda") * on("cpu", 2),
    "a write to the host": lambda: on("cpu").add_(on("cuda")),
    "a layer": lambda: nn.Linear(2, 2).to("cuda")(on("cpu", 2)),
    "a copied layer": lambda: copy.deepcopy(nn.Linear(2, 2).cuda())(on("cpu", 2)),
    "a layer left behind": lambda: nn.Linear(2, 2)(on("cuda", 2)),
    "the GPU's indices": lambda: on("cpu", 2)[on("cuda", 2).long()],
    "the host's values": lambda: scatter(on("cuda", 2), on("cpu", 2)),
    "numpy": lambda: on("cuda", 2).numpy(),
    "an array": lambda: np.asarray(on("cuda", 2)),
    "the host's generator": lambda: torch.rand(2, device="cuda", generator=torch.Generator()),
    "the same in place": lambda: on("cuda", 2).normal_(generator=torch.Generator()),
    "the GPU's generator": lambda: torch.rand(2, generator=torch.Generator("cuda")),
    "pinning an expanded tensor": lambda: on("cpu", 1).expand(2).pin_memory(),
    "pinning the GPU's tensor": lambda: on("cuda", 2).pin_memory(),
}
#: Each with the device of its result.
ALLOWED = {
    "the host's scalar": (lambda: on("cuda", 2) * on("cpu"), "cuda"),
    "the host's indices": (lambda: on("cuda", 2)[torch.tensor([0])], "cuda"),
    "one index": (lambda: on("cpu", 2)[on("cuda", 2).argmax()], "cpu"),
    "a copy in": (lambda: on("cuda", 2).copy_(on("cpu", 2)), "cuda"),
    "a copy out": (lambda: on("cpu", 2).copy_(on("cuda", 2)), "cpu"),
    "to another's device": (lambda: on("cpu", 2).to(on("cuda", 2)), "cuda"),
    "to another type": (lambda: on("cuda", 2).to(torch.int32), "cuda"),
    "like another": (lambda: torch.zeros_like(on("cuda", 2)), "cuda"),
    "like it, elsewhere": (lambda: torch.zeros_like(on("cuda", 2), device="cpu"), "cpu"),
    "from an array": (lambda: torch.as_tensor(np.ones(2), device="cuda"), "cuda"),
    "numpy, by the host": (lambda: torch.from_numpy(on("cuda", 2).cpu().numpy()), "cpu"),
    "pinning": (lambda: on("cpu", 2).pin_memory().to("cuda", non_blocking=True), "cuda"),
    "a draw": (lambda: torch.rand(2, device="cuda", generator=torch.Generator("cuda")), "cuda"),
}


@pytest.fixture
def t4():
    with T4() as device:
        yield device


@pytest.mark.parametrize("case", REFUSED)
def test_what_cuda_refuses_is_refused(t4, case):
    with pytest.raises(Refused):
        REFUSED[case]()


@pytest.mark.parametrize("case", ALLOWED)
def test_what_cuda_allows_is_allowed(t4, case):
    operation, device = ALLOWED[case]
    assert operation().device.type == device


def test_the_package_takes_it_for_a_t4_until_the_block_ends():
    before = torch.cuda.is_available, torch.Generator, best_device()
    with T4():
        assert best_device().type == "cuda" and "T4" in torch.cuda.get_device_name()
        assert compute_type("auto", best_device()) == torch.float16
    assert before == (torch.cuda.is_available, torch.Generator, best_device())


def test_a_move_copies_and_gradients_follow_their_weights(t4):
    host = torch.ones(2, requires_grad=True)
    weight = host.detach().cuda().requires_grad_()
    (host.cuda() * weight).sum().backward()
    assert (host.is_cuda, host.grad.is_cuda, weight.grad.is_cuda) == (False, False, True)
    found = torch.autograd.grad((host.cuda() * weight).sum(), [host, weight])
    assert [each.is_cuda for each in found] == [False, True]


def test_other_threads_have_it_too(t4):
    with ThreadPoolExecutor(1) as pool, pytest.raises(Refused):
        pool.submit(REFUSED["a sum"]).result()


def test_it_has_a_random_stream_of_its_own(t4):
    torch.manual_seed(0)
    first, after = torch.rand(4, device="cuda").cpu(), torch.rand(4)
    torch.manual_seed(0)
    assert torch.equal(after, torch.rand(4)) and not torch.equal(first, after)
    assert torch.equal(first, torch.rand(4, device="cuda").cpu())


def test_autocast_rounds_and_overflows_as_float16_does(t4):
    values = torch.tensor([[1 + 2**-12], [300.0]])
    with torch.autocast("cuda", torch.float16):
        product = values.cuda() @ values.cuda().T
        assert product.softmax(0).dtype == (values @ values.T).dtype == torch.float32
        with pytest.raises(Refused):
            F.binary_cross_entropy(on("cuda", 2), on("cuda", 2))
    assert product.dtype == torch.float16 and product.diag().tolist() == [1, torch.inf]


@pytest.mark.parametrize(
    ("size", "scaled", "moves", "scale"),
    [(1e-9, False, False, 1), (1e-9, True, True, 2**16), (10, True, False, 2**15)],
    ids=["vanishes", "is saved by scaling", "overflows and is skipped"],
)
def test_a_float16_gradient(t4, size, scaled, moves, scale):
    weight = torch.zeros(1, 1, device="cuda", requires_grad=True)
    optimiser = torch.optim.SGD([weight], lr=1, fused=True)
    scaler = torch.GradScaler("cuda", enabled=scaled)
    with torch.autocast("cuda", torch.float16):
        loss = size * F.linear(on("cuda", 1), weight).sum()
    scaler.scale(loss).backward()
    scaler.step(optimiser)
    scaler.update()
    assert (weight.item() != 0, scaler.get_scale()) == (moves, scale)


@pytest.mark.parametrize(
    "wait", [float, torch.Tensor.cpu, lambda x: x[x > 0], lambda x: on("cpu", 1).to(x)]
)
def test_a_wait_is_an_error_when_torch_is_told_so(t4, wait):
    wait(on("cuda", 1))
    torch.cuda.set_sync_debug_mode("error")
    with pytest.raises(Refused, match="would wait"):
        wait(on("cuda", 1))


def normalised(layout, training):
    images = on("mps", 2, 3, 4, 4).contiguous(memory_format=layout)
    return nn.BatchNorm2d(3).to("mps").train(training)(images)


def distances(gradients):
    return torch.cdist(on("mps", 2, 2).requires_grad_(gradients), on("mps", 2, 2))


def resized(antialias):
    return F.interpolate(on("mps", 1, 1, 4, 4), 2, mode="bilinear", antialias=antialias)


#: What is refused, and the nearest thing that is not.
ON_A_MAC = {
    "layout": lambda bad: normalised(torch.channels_last if bad else torch.contiguous_format, True),
    "training": lambda bad: normalised(torch.channels_last, bad),
    "cdist": distances,
    "antialias": resized,
    "float64": lambda bad: on("mps", 2).double() if bad else on("mps", 2).half(),
    "float64 sent": lambda bad: torch.ones(2, dtype=torch.double if bad else None).to("mps"),
    "two devices": lambda bad: on("mps", 2) + on("cpu" if bad else "mps", 2),
}


@pytest.mark.parametrize("case", ON_A_MAC)
def test_what_an_older_mac_gets_wrong_is_refused(case):
    with OldMac():
        assert ON_A_MAC[case](False).device.type == best_device().type == "mps"
        with pytest.raises(Refused):
            ON_A_MAC[case](True)
