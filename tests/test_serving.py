"""Guidance belongs to the call that asked for it: among threads, copies and interrupts."""

import copy
import gc
import pickle
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import diffusers
import pytest
import torch
from diffusers.models.attention_dispatch import _AttentionBackendRegistry
from tiny import FAMILIES

from docs import example
from orthoneg import NoEffectWarning, OrthonegError, suppress, wrap
from orthoneg.hosts.diffusers.compiling import compile_blocks
from orthoneg.hosts.diffusers.pipeline import PipelineView

flux = FAMILIES["flux-dev"]


def sibling(pipe):
    """The stock FLUX.1, SD3 and Krea 2 call a tokenizer in two ways, and so cannot share one between threads."""
    own = [
        name
        for name in pipe.components
        if name == "scheduler" or ("tokenizer" in name and "Image" not in str(type(pipe)))
    ]
    return type(pipe)(**pipe.components | {name: copy.deepcopy(getattr(pipe, name)) for name in own}, **extras(pipe))


def extras(pipe):
    return {name: value for name, value in pipe.config.items() if name not in pipe.components and name[0] != "_"}


def guided(pipe, negative="bathtub", tiny=flux, **options):
    with suppress(pipe, negative, strength=5):
        return tiny.draw(pipe, **options)


def traces(pipe):
    """All that guidance might leave behind."""
    hooks = [(len(m._forward_hooks), len(m._forward_pre_hooks), sorted(vars(m))) for m in pipe.transformer.modules()]
    processors = [(type(p), dict(vars(p))) for p in pipe.transformer.attn_processors.values()]
    return hooks, processors, type(pipe), sorted(vars(pipe)), torch._C._len_torch_function_stack()


@pytest.fixture
def busy_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("name", ["flux-dev", "sd3.5-medium", "z-image", "qwen-image", "qwen-image-2.1", "krea2"])
@pytest.mark.usefixtures("busy_threads")
def test_threads_over_shared_weights_each_get_their_own_picture(name):
    tiny, negatives = FAMILIES[name], [None, "bathtub", "", {"sky": 2, "a red mirror": None}]
    pipe = tiny.build()
    pipes = [sibling(pipe) for _ in negatives]
    for own in pipes:
        own.set_progress_bar_config(disable=True)

    def draw(own, negative):
        return tiny.draw(own, cfg=True) if negative is None else guided(own, negative, tiny, cfg=True)

    solo = list(map(draw, pipes, negatives))
    with ThreadPoolExecutor(len(pipes)) as pool:
        results = pool.map(lambda *job: [draw(*job) for _ in range(5)], pipes, negatives)
    assert all(torch.equal(one, right) for several, right in zip(results, solo, strict=True) for one in several)


def test_a_plain_call_that_began_before_the_block_stays_plain():
    pipe, inside = flux.build(), threading.Event()
    other, solo = sibling(pipe), (flux.draw(pipe), guided(pipe))

    def dawdle(*_):
        if threading.current_thread() is not threading.main_thread() and not inside.is_set():
            inside.set()
            time.sleep(0.3)
        elif threading.current_thread() is threading.main_thread():
            time.sleep(0.2)  # with its hooks on, while the other would go on

    pipe.transformer.single_transformer_blocks[0].register_forward_hook(dawdle)
    with ThreadPoolExecutor(1) as pool:
        plain = pool.submit(flux.draw, other)
        inside.wait()
        assert torch.equal(guided(pipe), solo[1])
    assert torch.equal(plain.result(), solo[0])


@pytest.mark.parametrize("compiled", ["guided", "plain", "both"])
@pytest.mark.usefixtures("busy_threads")
def test_threads_with_compiled_wrappers_of_their_own(compiled):
    torch.compiler.reset()
    first = flux.build()
    pipes = {"guided": first, "plain": sibling(first)}
    for name, pipe in pipes.items():
        if compiled in (name, "both"):
            pipe.transformer = torch.compile(pipe.transformer, backend="eager", fullgraph=True)
    jobs = [lambda: guided(pipes["guided"]), lambda: flux.draw(pipes["plain"])]
    solo = [job() for job in jobs]
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda job: [job() for _ in range(12)], jobs)
    assert all(torch.equal(one, right) for several, right in zip(results, solo, strict=True) for one in several)


def test_calls_that_go_round_the_class_are_guided_too():
    class Mine(diffusers.FluxPipeline):
        def generate(self, *args, **kwargs):
            return super().__call__(*args, **kwargs)

    pipe = Mine(**flux.build().components)
    right, early = guided(pipe), pipe.__call__
    with ThreadPoolExecutor(1) as pool, suppress(pipe, "bathtub", strength=5):
        for call in (pipe.generate, early, wrap(pipe), pipe):
            assert torch.equal(flux.draw(call), right)
            assert torch.equal(pool.submit(flux.draw, call).result(), right)


def test_a_sampling_loop_of_ones_own_is_guided():
    pipe = flux.build()

    @torch.no_grad()
    def step():
        tokens, pooled, ids = pipe.encode_prompt("A bathroom", max_sequence_length=12)
        pipe.scheduler.set_timesteps(1)
        return pipe.transformer(
            torch.ones(1, 4, 16), tokens, pooled, torch.ones(1), torch.zeros(4, 3), ids, torch.ones(1)
        )[0]

    with suppress(pipe, "bathtub"):
        got = step()
    assert not torch.allclose(got, step())


def test_a_second_pipeline_in_a_callback_is_not_guided_by_mistake():
    pipe = flux.build()
    with pytest.raises(OrthonegError, match="something other than the pipeline"):
        guided(pipe, callback_on_step_end=lambda *_: flux.draw(sibling(pipe)))


def test_a_block_holds_for_a_call_from_another_thread():
    pipe = flux.build()
    with ThreadPoolExecutor(1) as pool, suppress(pipe, "bathtub", strength=5):
        got = pool.submit(flux.draw, pipe).result()
    assert torch.equal(got, guided(pipe))


@pytest.mark.parametrize("method", ["orthogonal", "unshared"])
def test_no_process_wide_setting_changes(method):
    pipe, seen = flux.build(), set()

    def settings(*_):
        seen.add((_AttentionBackendRegistry._active_backend, torch._dynamo.eval_frame._stance.stance))

    compile_blocks(PipelineView(pipe), backend="eager")
    pipe.transformer.x_embedder.register_forward_hook(settings)
    with diffusers.attention_backend("_native_math"), suppress(pipe, "bathtub", method=method):
        flux.draw(pipe)
    assert seen == {("_native_math", "default")}


def test_counting_tokens_leaves_a_shared_tokenizer_as_the_pipeline_set_it():
    tiny = FAMILIES["z-image"]
    tiny.draw(pipe := tiny.build())
    before = pipe.tokenizer.backend_tokenizer.padding
    guided(pipe, tiny=tiny)
    assert pipe.tokenizer.backend_tokenizer.padding == before is not None


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pipe: pickle.loads(pickle.dumps(pipe))])
def test_a_copy_made_inside_a_block_is_plain(clone):
    pipe = flux.build()
    plain, right, before = flux.draw(pipe, cfg=True), guided(pipe, cfg=True), traces(pipe)
    with suppress(pipe, "bathtub", strength=5):
        flux.draw(pipe)
        twin = clone(pipe)
        assert torch.equal(flux.draw(twin, cfg=True), plain)
    assert traces(pipe) == before
    assert twin.transformer.cache_context.__self__ is twin.transformer
    for one in (twin, pipe):
        assert torch.equal(flux.draw(one, cfg=True), plain)
        assert torch.equal(guided(one, cfg=True), right)


def test_a_transformer_that_skips_the_modules_call_is_told():
    class Direct(diffusers.FluxTransformer2DModel):
        def __call__(self, *args, **kwargs):
            return self.forward(*args, **kwargs)

    pipe = flux.build()
    pipe.transformer.__class__ = Direct
    with pytest.raises(OrthonegError, match="went unguided"):
        guided(pipe)


def test_a_block_that_draws_with_another_pipeline_is_told():
    with pytest.warns(NoEffectWarning, match="was not called"), suppress(flux.build(), "bathtub"):
        flux.draw(flux.build())


def test_suppress_without_with_is_told():
    with pytest.warns(NoEffectWarning, match="does nothing by itself"):
        suppress(flux.build(), "bathtub")


@pytest.mark.parametrize("name", ["flux-dev", "qwen-image-2.1"])
def test_ctrl_c_at_any_line_of_ours_leaves_a_pipeline_that_works(name):
    tiny, lines = FAMILIES[name], []
    pipe = tiny.build()
    plain, right, before = tiny.draw(pipe), guided(pipe, tiny=tiny), traces(pipe)

    @cache
    def ours(file):
        return any(part in file for part in ("orthoneg/hosts", "orthoneg/engine", "overrides"))

    def interrupted_at(place):
        count = 0

        def trace(frame, event, _):
            nonlocal count
            if not ours(frame.f_code.co_filename):
                return None
            count += 1
            if place is None:
                lines.append((frame.f_code.co_filename, frame.f_lineno))
            elif count == place + 1:
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            guided(pipe, tiny=tiny)
        except KeyboardInterrupt:
            return True
        except RuntimeError as error:  # torch's own code was between two changes to its stack of modes
            return "mode stack" in str(error) or pytest.fail(str(error))
        finally:
            sys.settrace(None)
            torch.set_grad_enabled(True)

    interrupted_at(None)
    # The first and the last visit to each line that changes or restores anything, and others at random.
    changing = [(i, line) for i, line in enumerate(lines) if any(x in line[0] for x in ("patches", "gate", "session"))]
    places = {*{line: i for i, line in changing}.values(), *{line: i for i, line in reversed(changing)}.values()}
    places = sorted(places | set(random.Random(0).sample(range(len(lines)), 60)))
    for place in places if name == "flux-dev" else places[::4]:
        if interrupted_at(place) and traces(pipe) != before:
            gc.collect()  # an interrupt on the way out of the block leaves the rest to the collector
        assert traces(pipe) == before, lines[place]
    assert torch.equal(tiny.draw(pipe), plain)
    assert torch.equal(guided(pipe, tiny=tiny), right)


def test_the_documented_recipe_serves_200_mixed_requests_on_8_threads():
    recipe = example(
        "serving.md",
        "ThreadPoolExecutor",
        {'"flux-schnell"': '"demo"', "generator=generator": "generator=generator, num_inference_steps=2"},
    )
    negatives = ["", "bathtub", "mirror", "bathtub, mirror", {"bathtub": 4, "mirror": 2}]
    prompts = ["A bathroom", "A beach"]
    kinds = [(prompt, negative, seed) for prompt in prompts for negative in negatives for seed in (0, 1)]
    solo = [recipe["draw"](*kind).tobytes() for kind in kinds]
    assert len(set(solo)) > len(kinds) / 2

    def serve(count, seed):
        chosen = random.Random(seed).choices(range(len(kinds)), k=count)
        pictures = recipe["pool"].map(lambda index: recipe["draw"](*kinds[index]).tobytes(), chosen)
        assert list(pictures) == [solo[index] for index in chosen]
        gc.collect()
        held = [x for x in gc.get_objects() if type(x) is torch.Tensor]
        return sum(x.nbytes for x in held), len(gc.get_objects())

    everyone = threading.Barrier(8)  # so that each thread has made its pipeline before memory is counted
    list(recipe["pool"].map(lambda _: (everyone.wait(60), recipe["draw"](*kinds[0])), range(8)))
    (tensors_before, objects_before), (tensors, objects) = serve(60, 0), serve(140, 1)
    recipe["pool"].shutdown()
    assert tensors <= tensors_before
    assert objects < objects_before + 140
