import sys
from types import SimpleNamespace

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from vmr_zoo import InputError
from vmr_zoo.components import CIO
from vmr_zoo.ops import backends, choose_backend, chunked, cpu, reference
from vmr_zoo.ops.parity import LONG, check_parity

X = torch.zeros(1)


@pytest.fixture(autouse=True)
def first_use():
    yield [x.cache_clear() for x in (backends._first_working, backends._load)]
    backends._first_working.cache_clear(), backends._load.cache_clear()


def wrong_gradient(x, *arguments):
    return reference.causal_conv(x + 0.01 * (x - x.detach()), *arguments)


def wrong_direction(*arguments):
    return reference.causal_conv(*arguments[:-1], False)


def no_number(*arguments):
    return reference.causal_conv(*arguments) * torch.nan


def no_compiler(*arguments):
    raise RuntimeError("no compiler")


def test_the_kernel_is_the_default_where_it_fits():
    assert choose_backend("auto", X) is cpu
    assert choose_backend("auto", X.double()) is reference
    assert choose_backend("auto", X.to("meta")) is chunked


def test_the_check_works_wherever_the_first_call_comes_and_draws_no_random_number(caplog):
    before = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert choose_backend("auto", X) is cpu
    assert torch.equal(torch.get_rng_state(), before) and not caplog.text


def test_the_first_call_may_come_under_activation_checkpointing(caplog):
    layer, x = CIO(8), torch.randn(2, 5, 8, requires_grad=True)
    gradients = [torch.autograd.grad(y.sum(), x) for y in (checkpoint(layer, x, use_reentrant=False), layer(x))]
    torch.testing.assert_close(*gradients)
    assert not caplog.text


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (wrong_gradient, "causal_conv's gradient for x is off"),
        (wrong_direction, "causal_conv's output is off"),
        (no_number, "off by nan"),
        (no_compiler, "RuntimeError: no compiler"),
    ],
)
def test_auto_says_once_why_it_takes_the_next_and_a_name_never_does(fault, reason, monkeypatch, caplog):
    monkeypatch.setattr(cpu, "causal_conv", fault)
    assert choose_backend("auto", X) is choose_backend("auto", X) is chunked
    (message,) = caplog.messages
    assert reason in message and "Next is 'chunked'" in message
    assert choose_backend("cpu", X) is cpu


def test_a_gpu_tries_triton_and_then_mamba_ssm(monkeypatch, caplog):
    x, working = SimpleNamespace(device=torch.device("cuda"), dtype=torch.float16), object()
    monkeypatch.setattr(backends, "check_parity", lambda *_: None)
    monkeypatch.setitem(sys.modules, "vmr_zoo.ops.triton", None)
    monkeypatch.setitem(sys.modules, "vmr_zoo.ops.mamba_ssm", working)
    assert choose_backend("auto", x) is working
    assert "'triton' scan back end fails" in caplog.text
    with pytest.raises(InputError, match="'triton' back end does not load"):
        choose_backend("triton", x)


def test_triton_is_passed_over_if_it_fails_on_long_sequences_alone(monkeypatch, caplog):
    def selective_scan(u, *rest):
        return reference.selective_scan(u, *rest) * (1 if u.shape[1] < 256 else 2)

    broken = SimpleNamespace(causal_conv=reference.causal_conv, selective_scan=selective_scan)
    monkeypatch.setitem(sys.modules, "vmr_zoo.ops.triton", broken)
    monkeypatch.setattr(backends, "_DEVICES", {"triton": ["cpu"]})
    assert choose_backend("auto", X) is chunked
    assert "selective_scan's output is off" in caplog.text


def test_a_gpu_with_no_kernel_is_told_the_remedies(monkeypatch, caplog):
    for name in ("triton", "mamba_ssm"):
        monkeypatch.setitem(sys.modules, f"vmr_zoo.ops.{name}", None)
    assert choose_backend("auto", SimpleNamespace(device=torch.device("cuda"), dtype=torch.float32)) is chunked
    triton, mamba_ssm = caplog.messages
    assert "C compiler" in triton and "python3-dev" in triton
    assert "--no-build-isolation" in mamba_ssm and "much slower" in mamba_ssm


@pytest.mark.parametrize(
    ("name", "x", "message"),
    [("cpu", X.double(), "float64"), ("triton", X, "on cpu"), ("os", X, "Unknown scan back end 'os'")],
)
def test_a_back_end_that_does_not_fit_is_refused(name, x, message):
    with pytest.raises(InputError, match=message):
        choose_backend(name, x)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "size", [(1, 1, 1, 1), (3, 7, 5, 3), (2, 33, 37, 17), (4, 110, 512, 16), LONG, (1, 2000, 64, 16)]
)
def test_on_a_gpu_triton_is_the_default_and_matches_the_reference(size, dtype):
    backend = choose_backend("auto", X.to("cuda", dtype))
    assert backend.__name__ == "vmr_zoo.ops.triton"
    check_parity(backend, torch.device("cuda"), dtype, size)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_on_a_gpu_the_fallback_matches_the_reference(dtype):
    check_parity(chunked, torch.device("cuda"), dtype)


@pytest.mark.gpu
def test_on_a_gpu_mamba_ssm_matches_the_reference():
    pytest.importorskip("selective_scan_cuda")
    check_parity(choose_backend("mamba_ssm", X.cuda()), torch.device("cuda"), torch.float32, tolerance=1e-3)


def test_mps_takes_the_cpu_kernels(monkeypatch):
    monkeypatch.setattr(backends, "check_parity", lambda *arguments: None)
    assert choose_backend("auto", SimpleNamespace(device=torch.device("mps"), dtype=torch.float32)) is cpu
