"""ComfyUI's wrappers that reach a model's guidance: around a sampler's run, and around each call of the model."""

from typing import Any

from torch import Tensor

from ...errors import OrthonegError
from .marks import take_marks
from .negative import NEGATIVES, Negative, negatives_of
from .plan import Plan
from .priming import ModelCall
from .report import report
from .sampling import Sampling
from .schedule import Schedule, with_neighbours

SIGMAS, SAMPLING = "orthoneg_sigmas", "orthoneg_sampling"  # in one run's own copy of the transformer options


def with_negatives(model: Any, *negatives: Negative) -> Any:
    """A clone that has these, and no others."""
    if len({type(negative.method) for negative in negatives if negative.is_on}) > 1:
        raise OrthonegError("chained nodes must use one method. Orthogonal Negative Guidance uses orthogonal.")
    patched = model.clone()
    if not negatives_of(model):
        for kind, wrapper in {"outer_sample": note_sigmas, "sampler_sample": sample, "apply_model": apply}.items():
            patched.add_wrapper_with_key(kind, "orthoneg", wrapper)
    patched.model_options.setdefault("transformer_options", {})[NEGATIVES] = negatives
    return patched


def note_sigmas(executor: Any, noise: Any, latents: Any, sampler: Any, sigmas: Tensor, *args: Any, **kw: Any) -> Any:
    """Before they are copied to the device."""
    executor.class_obj.model_options["transformer_options"][SIGMAS] = with_neighbours(sigmas)
    return executor(noise, latents, sampler, sigmas, *args, **kw)


def sample(executor: Any, guider: Any, sigmas: Tensor, extra: Any, callback: Any, noise: Tensor, *args: Any) -> Any:
    options = extra["model_options"]["transformer_options"]
    negatives, sampling, handover = options[NEGATIVES], None, {}
    schedule = Schedule(sigmas.tolist(), options.get(SIGMAS, []), guider.inner_model.model_sampling)
    if any(negative.is_on for negative in negatives):
        if "multigpu_clones" in extra["model_options"]:
            raise OrthonegError("cannot guide a model that is cloned across GPUs")
        options[SAMPLING] = sampling = Sampling(Plan(negatives, guider, schedule, noise))
        handover = sampling.plan.negatives[-1].handover
        sampling.take_over(handover.get(f"{schedule.first:.5f}", {}))
    result = executor(guider, sigmas, extra, callback, noise, *args)
    if sampling:
        sampling.outcome.check()
        if schedule.last > 0:
            handover[f"{schedule.last:.5f}"] = sampling.gates
    for negative in negatives:
        report(negative, sampling)
    return result


def apply(
    executor: Any, x: Tensor, sigma: Tensor, concat: Any, context: Any, control: Any, options: Any, **conds: Any
) -> Any:
    marks, sampling = take_marks(conds, x), options.get(SAMPLING)
    if sampling is None and any(negative.is_on for negative in options.get(NEGATIVES, ())):
        raise OrthonegError("this sampler does not go through a ComfyUI guider, so the negative cannot act")
    if sampling is None:
        return executor(x, sigma, concat, context, control, options, **conds)
    return sampling.forward(ModelCall(executor, x, sigma, concat, context, options, conds, *marks), control)
