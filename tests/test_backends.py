"""The user's attention backend runs the large call. The stand-ins have each library's arguments and layouts."""

import sys
from types import SimpleNamespace

import pytest
import torch
from diffusers import AttentionBackendName
from diffusers.models import attention_dispatch
from reference import assert_matches, literal
from tiny import FAMILIES
from torch.nn.functional import pad

from orthoneg import suppress
from orthoneg.guidance import backends, kernels

flux = FAMILIES["flux-dev"]
KEYS = []  # the number in each call of a stand-in


def softmax(q, k, v, scale):
    """Takes and gives (batch, tokens, heads, features), with a log-sum-exp of (batch, heads, tokens)."""
    KEYS.append(k.shape[1])
    scores = torch.einsum("bqhf,bkhf->bhqk", q, k) * scale
    return torch.einsum("bhqk,bkhf->bqhf", scores.softmax(-1), v), scores.logsumexp(-1)


def sageattn(q, k, v, tensor_layout="HND", is_causal=False, sm_scale=None, return_lse=False):
    swap = (lambda x: x.transpose(1, 2)) if tensor_layout == "HND" else (lambda x: x)
    out, lse = softmax(swap(q), swap(k), swap(v), sm_scale)
    return (swap(out), lse) if return_lse else swap(out)


def flash_attn_func(q, k, v, softmax_scale=None, return_attn_probs=False, **_):
    out, lse = softmax(q, k, v, softmax_scale)
    return (out, lse, None) if return_attn_probs else out


def flash_4(q, k, v, softmax_scale=None, return_lse=False, **_):
    out, lse = softmax(q, k, v, softmax_scale)
    return out, lse if return_lse else None


def xformers(query, key, value, attn_bias=None, p=0.0, scale=None):
    out, lse = softmax(query, key, value, scale)
    return out, pad(lse, (0, -lse.shape[2] % 32), value=torch.inf)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    for name in ("sageattn", "sageattn_qk_int8_pv_fp8_cuda"):
        monkeypatch.setattr(attention_dispatch, name, sageattn)
    for name in ("flash_attn_func", "flash_attn_3_func"):
        monkeypatch.setattr(attention_dispatch, name, flash_attn_func)
    on_hub = dict.fromkeys(["flash_hub", "_flash_3_hub"], flash_attn_func) | {
        "flash_4_hub": flash_4,
        "sage_hub": sageattn,
    }
    for name, function in on_hub.items():
        monkeypatch.setattr(attention_dispatch._HUB_KERNELS_REGISTRY[AttentionBackendName(name)], "kernel_fn", function)
    monkeypatch.setitem(
        sys.modules, "xformers.ops", SimpleNamespace(memory_efficient_attention_forward_requires_grad=xformers)
    )
    monkeypatch.setitem(sys.modules, "flash_attn", SimpleNamespace(flash_attn_func=flash_attn_func))
    monkeypatch.setitem(sys.modules, "sageattention", SimpleNamespace(sageattn=sageattn))
    kernels.checked_backend.cache_clear()
    KEYS.clear()
    yield
    kernels.checked_backend.cache_clear()


def guided_with(backend, tiny=flux):
    pipe = tiny.build()
    right = literal(tiny, pipe, "A bathroom", {"bathtub": 2})
    for module in pipe.transformer.modules():
        if hasattr(module, "processor"):
            module.processor._attention_backend = backend
    with suppress(pipe, "bathtub"):
        got = tiny.draw(pipe)
    assert_matches(got, right)
    return got


@pytest.mark.parametrize(
    "backend",
    ["sage", "sage_hub", "_sage_qk_int8_pv_fp8_cuda", "flash", "flash_hub", "_flash_3_hub", "flash_4_hub", "xformers"],
)
@pytest.mark.filterwarnings("error:guided steps")
def test_it_runs_the_large_call_and_no_other(backend):
    tokens = guided_with(backend).shape[1]
    assert KEYS[1:] == [tokens] * 3 * 2  # after its check, once in each block and step


@pytest.mark.parametrize("backend", [backends.SAGE, backends.FLASH_ATTN, backends.XFORMERS], ids=lambda x: x.name)
def test_the_libraries_own_functions(backend):
    assert kernels.checked_backend(backend, torch.device("cpu"), torch.float32, 64)


@pytest.mark.parametrize("fault", ["base 2", "smoothed keys", "no log-sum-exp"])
def test_a_sage_that_fails_its_check_is_named_once_and_not_used(fault, monkeypatch):
    def faulty(q, k, v, **options):
        out, lse = sageattn(q, k - k.mean(1, keepdim=True) * (fault == "smoothed keys"), v, **options)
        return out if fault == "no log-sum-exp" else (out, lse * (1.4427 if fault == "base 2" else 1))

    monkeypatch.setattr(attention_dispatch, "sageattn", faulty)
    with pytest.warns(UserWarning, match="cannot use sage .* torch's cpu kernel") as told:
        guided_with("sage")
    assert (len([x for x in told if "sage" in str(x.message)]), len(KEYS)) == (1, 1)


def test_only_a_quantised_kernel_may_err_as_one_does():
    def rough(q, k, v, bias, scale):
        return kernels.matmul(*((x * 30).round() / 30 for x in (q, k)), v.to(torch.float8_e4m3fn).float(), bias, scale)

    kind = torch.device("cpu"), torch.float32, 128
    assert kernels.checked_backend(kernels.Backend("rough", rough, quantised=True), *kind)
    with pytest.warns(UserWarning, match="cannot use rough"):
        assert not kernels.checked_backend(kernels.Backend("rough", rough), *kind)


def test_one_without_a_log_sum_exp_is_named():
    with pytest.warns(UserWarning, match=r"cannot use sage_blackwell_hub \(it returns no log-sum-exp\)"):
        guided_with("sage_blackwell_hub")


@pytest.mark.parametrize("name", ["krea2", "chroma", "qwen-image", "z-image"])
@pytest.mark.parametrize("exact", [False, True])
def test_a_padding_mask_leaves_the_large_call_unmasked(name, exact, monkeypatch):
    tiny, biases, attend = FAMILIES[name], [], kernels.attend

    def noting(q, k, v, bias, scale, *backend):
        biases.extend([bias] * len(backend))
        return attend(q, k, v, bias, scale)

    monkeypatch.setattr("orthoneg.guidance.attention.attend", noting)
    with suppress(pipe := tiny.build(), "bathtub", exact=exact):
        tiny.draw(pipe, ["A bathroom", "a red sky , " * 9])
    assert set(biases) == {None}
