from types import SimpleNamespace

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel

from orthoneg.guidance import kernels
from orthoneg.guidance.kernels import KERNELS, MASKED, attend, checked_kernel, kernel_name

CUDA_CASES = [
    ("flash", torch.bfloat16, False),
    ("cudnn", torch.float16, False),
    ("efficient", torch.bfloat16, True),
    ("efficient", torch.float32, False),
]


def inputs(dtype=torch.float64, device="cpu", queries=70, keys=37, features=64):
    torch.manual_seed(0)
    q, k, v = (
        torch.randn(2, n, 3, features, dtype=dtype, device=device).transpose(1, 2) for n in (queries, keys, keys)
    )
    return q, k, v, torch.randn(2, 1, queries, keys, dtype=dtype, device=device)


def assert_is_softmax_attention(got, q, k, v, bias, tolerance):
    scores = q.double() @ k.double().mT / q.shape[-1] ** 0.5 + (0 if bias is None else bias.double())
    torch.testing.assert_close(got.out.double(), scores.softmax(-1) @ v.double(), atol=tolerance, rtol=0)
    torch.testing.assert_close(got.lse.double(), scores.logsumexp(-1, keepdim=True), atol=tolerance, rtol=0)


@pytest.fixture
def unchecked():
    checked_kernel.cache_clear()
    yield
    checked_kernel.cache_clear()


@pytest.mark.parametrize("name", ["cpu", "matmul"])
@pytest.mark.parametrize("rows", [None, 1, 70], ids=["no bias", "key bias", "full bias"])
def test_kernel(name, rows, monkeypatch):
    monkeypatch.setattr(kernels, "SCORES_PER_CHUNK", 2000)
    q, k, v, bias = inputs()
    bias = rows and bias[:, :, :rows]
    assert_is_softmax_attention(KERNELS[name](q, k, v, bias, 1 / 8), q, k, v, bias, 1e-12)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("plain", [False, True])
def test_the_cpu_uses_its_fused_kernel(dtype, plain):
    assert kernel_name(torch.device("cpu"), dtype, 128, plain) == "cpu"


def test_other_devices_use_the_matmul_form():
    with FakeTensorMode():
        assert kernels.candidates(torch.empty(1, device="meta"), True, kernels.turned_on()) == []


def base_two(q, k, v, bias, scale):
    out, lse = kernels.cpu(q, k, v, bias, scale)
    return kernels.Attended(out, lse * 1.4427)


def missing(*_):
    raise AttributeError("no such operator")


@pytest.mark.parametrize("broken", [base_two, missing])
@pytest.mark.usefixtures("unchecked")
def test_a_kernel_that_fails_its_check_is_not_used(broken, monkeypatch):
    monkeypatch.setitem(KERNELS, "cpu", broken)
    q, k, v, _ = inputs()
    with pytest.warns(UserWarning, match="slower form"):
        assert_is_softmax_attention(attend(q, k, v), q, k, v, None, 1e-12)


@pytest.mark.usefixtures("unchecked")
def test_the_check_leaves_the_random_state_alone():
    q, k, v, _ = inputs()
    state = torch.get_rng_state()
    attend(q, k, v)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.usefixtures("unchecked")
def test_a_device_with_no_fused_kernel_is_told_once(monkeypatch):
    monkeypatch.setattr(kernels, "candidates", lambda *_: [])
    q, k, v, bias = inputs()
    with pytest.warns(UserWarning, match="slower form") as told:
        [attend(q, k, v, own) for own in (None, bias, None)]
    assert len(told) == 1


@pytest.mark.parametrize(
    ("device", "hip", "allowed", "expected"),
    [
        ("cuda", None, ("flash", "efficient"), ["flash", "efficient"]),
        ("cuda", None, ("efficient",), ["efficient"]),
        ("cuda", "6.0", ("flash",), ["flash", "flash in base 2"]),
        ("xpu", None, ("flash", "efficient"), ["flash"]),
    ],
)
def test_each_devices_candidates_are_those_turned_on(device, hip, allowed, expected, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", hip)
    probe = SimpleNamespace(device=torch.device(device), dtype=torch.float16)
    with sdpa_kernel([getattr(SDPBackend, f"{name.upper()}_ATTENTION") for name in allowed]):
        assert kernels.candidates(probe, True, kernels.turned_on()) == expected


@pytest.mark.usefixtures("unchecked")
def test_a_text_gets_cudnn_only_if_all_else_is_turned_off(monkeypatch):
    offered = []
    monkeypatch.setattr(kernels, "candidates", lambda probe, plain, allowed: offered.append(allowed) or ["cpu"])
    attend(*inputs(keys=1024)[:3])
    attend(*inputs()[:3])
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        attend(*inputs()[:3])
    assert offered == [("flash", "cudnn", "efficient"), ("flash", "efficient"), ("cudnn",)]


def test_a_log_sum_exp_in_base_two_is_converted():
    q, k, v, _ = inputs()
    assert_is_softmax_attention(kernels.in_base_two(base_two, q, k, v, None, 1 / 8), q, k, v, None, 1e-4)


def test_strided_features():
    q, k, v, _ = inputs()
    q, k, v = q[..., ::2], k[..., ::2], v[..., ::2]
    assert_is_softmax_attention(attend(q, k, v), q, k, v, None, 1e-12)


def test_no_keys_is_an_error_and_not_a_crash():
    q, k, v, _ = inputs(keys=0)
    with pytest.raises(ValueError, match="at least one key"):
        attend(q, k, v)


def test_a_fully_masked_row_gets_no_weight():
    q, k, v, bias = inputs(torch.float16)
    got = attend(q, k, v, torch.full_like(bias, MASKED))
    assert got.out.isfinite().all()
    assert got.lse.max() < MASKED / 2


@pytest.mark.parametrize(("name", "dtype", "biased"), CUDA_CASES)
def test_cuda_shapes_with_fake_tensors(name, dtype, biased):
    with FakeTensorMode():
        q, k, v = (torch.empty(2, 24, n, 128, dtype=dtype, device="cuda") for n in (4101, 45, 45))
        bias = torch.empty(2, 1, 1, 45, dtype=dtype, device="cuda") if biased else None
        out, lse = KERNELS[name](q, k, v, bias, 0.1)
    assert (out.shape, out.dtype) == (q.shape, dtype)
    assert (lse.shape, lse.dtype) == ((2, 24, 4101, 1), torch.float32)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "dtype", "biased"), CUDA_CASES)
def test_cuda_kernels(name, dtype, biased):
    q, k, v, bias = inputs(dtype, "cuda")
    bias = bias[:, :, :1] if biased else None
    assert_is_softmax_attention(KERNELS[name](q, k, v, bias, 1 / 8), q, k, v, bias, 0.03)
    assert kernel_name(q.device, dtype, 64, not biased) != "matmul"
