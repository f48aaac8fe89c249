"""The one-stream attention against equations 5 to 10, in float64."""

from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import orthogonal_part, weights

from orthoneg import Orthogonal
from orthoneg.guidance import attention
from orthoneg.guidance.attention import Guidance, guided_attention
from orthoneg.guidance.layout import Layout, TextShape


@dataclass
class Case:
    """Each group is (q, k or v; batch, heads, tokens, features)."""

    prompt: torch.Tensor
    negatives: list
    image: torch.Tensor
    text_first: bool = True

    def one_stream(self, *alphas):
        """The outputs of the prompt, the negatives and the image."""
        groups = [*self.negatives, self.prompt, self.image]
        groups = groups if self.text_first else [self.image, self.prompt, *self.negatives]
        layout = Layout(
            self.text_first, TextShape(self.prompt.shape[3]), [TextShape(n.shape[3]) for n in self.negatives]
        )
        wide = torch.promote_types(self.image.dtype, torch.float32)
        rule = Guidance(Orthogonal(), [self.image.new_full((1, 1, 1, 1), alpha, dtype=wide) for alpha in alphas])
        parts = guided_attention(*torch.cat(groups, 3), layout, rule).split([g.shape[3] for g in groups], 2)
        return (parts[-2], parts[:-2], parts[-1]) if self.text_first else (parts[1], parts[2:], parts[0])

    def branch(self, text):
        """Z_T, Z_I and Z_I2T of equations 5 to 8."""
        q, k, v = torch.cat([text, self.image], 3).double()
        n, a = text.shape[3], weights(q, k)
        return (a @ v)[:, :, :n], (a @ v)[:, :, n:], a[:, :, n:, :n] @ v[:, :, :n]

    def literal(self, *alphas):
        _, z_image, z_positive = self.branch(self.prompt)
        for alpha, negative in zip(alphas, self.negatives, strict=True):
            z_image = z_image - alpha * orthogonal_part(self.branch(negative)[2], z_positive)
        return z_image


def case(seed=0, prompt=5, negatives=(3,), image=11, batch=2, heads=2, text_first=True, to=torch.float64, features=8):
    generator = torch.Generator().manual_seed(seed)

    def group(tokens):
        return torch.randn(3, batch, heads, tokens, features, generator=generator, dtype=torch.float64).to(to)

    return Case(group(prompt), [group(n) for n in negatives], group(image), text_first)


lengths, alphas = st.integers(1, 20), st.floats(0, 10)
shapes = {"seed": st.integers(0, 999), "prompt": lengths, "image": lengths, "text_first": st.booleans()}
shapes |= {"batch": st.integers(1, 3), "heads": st.integers(1, 3)}
one_negative = st.builds(case, negatives=st.tuples(lengths), **shapes)


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, atol=1e-10, rtol=0)


@given(
    st.builds(case, negatives=st.lists(lengths, min_size=1, max_size=3), **shapes), st.tuples(alphas, alphas, alphas)
)
def test_equals_two_branches(case, strengths):
    strengths = strengths[: len(case.negatives)]
    prompt, negatives, image = case.one_stream(*strengths)
    assert_equal(image, case.literal(*strengths))
    for got, text in zip([prompt, *negatives], [case.prompt, *case.negatives], strict=True):
        assert_equal(got, case.branch(text)[0])


@given(one_negative, alphas)
def test_the_change_is_orthogonal_to_the_prompts_part(case, alpha):
    _, z_image, z_positive = case.branch(case.prompt)
    change = case.one_stream(alpha)[2] - z_image
    assert (change * z_positive).sum(-1).abs().max() < 1e-10


@given(one_negative, alphas)
def test_the_change_is_linear_in_alpha(case, alpha):
    plain, unit, guided = (case.one_stream(a)[2] for a in (0, 1, alpha))
    assert (unit - plain).abs().max() > 1e-3
    assert_equal(guided - plain, alpha * (unit - plain))


@given(one_negative, alphas)
def test_a_negative_equal_to_the_prompt_changes_nothing(case, alpha):
    case.negatives = [case.prompt]
    assert_equal(case.one_stream(alpha)[2], case.branch(case.prompt)[1])


@pytest.mark.parametrize("text_first", [True, False])
def test_texts_that_attend_themselves_in_several_calls(text_first, monkeypatch):
    monkeypatch.setattr("orthoneg.guidance.layout.GROUP_TOKENS", 8)
    many = case(negatives=(3, 9, 2, 2), text_first=text_first)
    prompt, negatives, _ = many.one_stream(1, 2, 3, 4)
    for got, text in zip([prompt, *negatives], [many.prompt, *many.negatives], strict=True):
        assert_equal(got, many.branch(text)[0])


def test_an_image_merged_in_several_chunks(monkeypatch):
    monkeypatch.setattr(attention, "CPU_CHUNK", 300)
    large = case(image=700)
    assert_equal(large.one_stream(4)[2], large.literal(4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("fault", ["zero negative", "zero prompt", "no attention on the text", "none on the image"])
def test_degenerate_inputs_give_finite_output(dtype, fault):
    odd = case(to=dtype)
    if fault.startswith("zero"):
        (odd.prompt if "prompt" in fault else odd.negatives[0]).zero_()
    else:
        odd.image[0] = 10
        for group in [odd.prompt, *odd.negatives] if "text" in fault else [odd.image]:
            group[1] = -10
    assert odd.one_stream(4)[2].isfinite().all()


def test_float16_values_near_300():
    large = case(to=torch.float16, features=128)
    for group in (large.prompt, large.image, *large.negatives):
        group[2] = 300 + 20 * group[2]
    torch.testing.assert_close(large.one_stream(4)[2].double(), large.literal(4), atol=2, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.bfloat16, 0.05), (torch.float16, 0.01), (torch.float32, 0.005)]
)
def test_on_a_gpu(dtype, tolerance):
    large = case(prompt=512, negatives=(45,), image=1000, features=128, to=torch.zeros(0, dtype=dtype, device="cuda"))
    torch.testing.assert_close(large.one_stream(4)[2].double(), large.literal(4), atol=tolerance, rtol=0)
