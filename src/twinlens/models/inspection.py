"""What has been done to a model or its tokenizer since it was built, and what to call it."""

from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from twinlens.models.copying import users_hooks


def model_name(model: PreTrainedModel) -> str:
    return f"{model.name_or_path or 'This model'} ({model.config.model_type})"


def model_revision(model: PreTrainedModel) -> str | None:
    """The hub commit that the model was loaded from, where Transformers keeps it."""
    return getattr(model.config, "_commit_hash", None)


def pads_or_truncates(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Calling a tokenizer resets both settings, so one that has either must be copied first."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    return backend is not None and bool(backend.padding or backend.truncation)


def has_hooks(model: nn.Module) -> bool:
    """Whether the user has hooked any module in it, or replaced one's `forward`."""
    return any(users_hooks(module) for module in model.modules())


def has_adapters(model: nn.Module) -> bool:
    return any(type(module).__module__.startswith("peft.") for module in model.modules())


def is_quantised(model: nn.Module) -> bool:
    return not all(map(is_plain_weight, model.parameters()))


def is_plain_weight(weight: Tensor) -> bool:
    """Quantised weights are integers, 8-bit floats, or tensors of a class of their own."""
    is_float = weight.is_floating_point() and weight.dtype.itemsize > 1
    return is_float and type(weight) in (nn.Parameter, Tensor)


def is_plain(model: nn.Module) -> bool:
    return not (has_hooks(model) or has_adapters(model) or is_quantised(model))


def depends_on_batch(model: nn.Module) -> bool:
    """Whether a prompt must run alone and whole, as the user runs it, to give the user's result.

    A hook may count positions, and 8-bit bitsandbytes picks its outliers over the whole batch.
    """
    picks_outliers = any(type(module).__name__ == "Linear8bitLt" for module in model.modules())
    return picks_outliers or has_hooks(model)
