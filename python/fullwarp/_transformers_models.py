"""Which transformers models give the right output under our attention's name.

transformers checks that a model supports an implementation only for the names that it knows. We take the
place of "sdpa", so a model must support that one, and must not treat its name specially.
"""

import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, wraps
from types import CodeType
from typing import Any

import torch

from fullwarp._transformers_batching import allow_continuous_batching

#: These break the rule above, in some version of transformers, and are right all the same.
_CHECKED_MODELS = frozenset(
    f"transformers.models.{name}.modeling_{name}"
    for name in (
        # They do not declare that they support sdpa, but leave a mask out only where it does.
        *("decision_transformer", "layoutlm", "markuplm", "patchtsmixer", "speech_to_text"),
        "time_series_transformer",
        # They lack sdpa only for a soft cap or sinks, which they pass as arguments.
        *("gemma2", "t5gemma", "vaultgemma"),
        *("flint", "gpt_oss", "granite_swa", "granitemoe_swa", "mimo_v2_flash", "openai_privacy_filter"),
        # Under another name they give an additive mask, pass an argument that is refused, or need a mask.
        *("gemma4", "gemma4_unified", "glm5_next", "minimax_m3_vl"),
        # They name sdpa only to choose it in place of another implementation.
        *("edgetam", "edgetam_video", "falcon", "qwen2_5_omni", "sam2", "sam2_video", "sam3"),
        *("sam3_lite_text", "sam3_tracker", "sam3_tracker_video"),
    )
)
#: The functions whose result depends on the implementation's name.
_MASK_MAKERS = frozenset(
    (
        "create_bidirectional_mask",
        "create_bidirectional_sliding_window_mask",
        "create_causal_mask",
        "create_chunked_causal_mask",
        "create_masks_for_generate",
        "create_sliding_window_causal_mask",
    )
)
#: These drop queries in their last layers, and allow for a missing causal mask only under the name "sdpa".
_NEEDS_CAUSAL_MASK = ("gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text")
#: In transformers 5.17 these make their masks without `position_ids`, so only the implementations that read
#: the positions themselves keep packed sequences apart. In 5.27 their masks do.
_MASK_IGNORED_POSITIONS = ("afmoe", "gpt_oss")
#: Their `position_ids` may be an image's coordinates, which count on from the text before it.
_TAKES_COORDINATES = (
    *("cosmos3_edge_text", "ernie4_5_vl_moe_text", "glm4v_moe_text", "glm4v_text", "glm_ocr_text"),
    *("paddleocr_vl_text", "qwen2_5_omni_text", "qwen2_5_vl_text", "qwen2_vl_text"),
)
#: Beside the masked language models, these make their masks without `position_ids`.
_MASK_IGNORES_POSITIONS = (
    *("embedding_gemma2_text", "evolla", "glm_image_text", "hunyuan_vl_text", "openai_privacy_filter"),
    *_TAKES_COORDINATES,
)
#: They pool the row, make masks of their own, or mix neighbouring tokens in their embeddings.
_CANNOT_PACK = ("dpr", "layoutlm", "markuplm", "mobilebert")
_REGISTERED_NAMES: set[str] = set()


@dataclass
class _AttentionUse:
    """What a model's code does about attention. Each set holds the Python modules that do it."""

    calls_interface: set[str] = field(default_factory=set)
    makes_mask: set[str] = field(default_factory=set)
    tests_for_sdpa: set[str] = field(default_factory=set)
    tests_for_eager: set[str] = field(default_factory=set)
    picks_class_by_name: bool = False
    has_attention_layer: bool = False


def _names_and_strings(code: CodeType) -> Iterator[str]:
    """Its names and string constants. Unlike the source, they are there for a class in a notebook too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_and_strings(constant)
        else:
            items = constant if isinstance(constant, tuple | frozenset) else (constant,)
            yield from (item for item in items if isinstance(item, str))


def _is_model_code(item: Any) -> bool:
    package, _, rest = (item.__module__ or "").partition(".")
    if package == "transformers":
        return rest.startswith("models.")
    return package not in ("torch", "fullwarp", *sys.stdlib_module_names)


def _functions_of(item: Any) -> Iterator[Any]:
    classes = filter(_is_model_code, item.__mro__) if inspect.isclass(item) else None
    members = [item] if classes is None else [member for cls in classes for member in vars(cls).values()]
    for member in members:
        if inspect.isfunction(member) or isinstance(member, staticmethod | classmethod):
            function = inspect.unwrap(member)  # type: ignore[arg-type]
            # `_init_weights` names the layers of every model in its file.
            if (
                inspect.isfunction(function)
                and _is_model_code(function)
                and function.__name__ != "_init_weights"
            ):
                yield function


@cache
def _attention_use(model_class: type) -> _AttentionUse:
    """Follows the layers and functions that the class names. A model inside it is checked when it is made."""
    from transformers import PreTrainedModel

    def is_part(item: object) -> bool:
        bases = inspect.getmro(item) if inspect.isclass(item) else ()
        return (torch.nn.Module in bases and PreTrainedModel not in bases) or inspect.isfunction(item)

    use = _AttentionUse()
    parts: list[Any] = [model_class]
    for part in parts:
        use.has_attention_layer |= part.__name__.endswith("Attention")
        for function in _functions_of(part):
            words = set(_names_and_strings(function.__code__))
            reads_name = any(word.endswith("attn_implementation") for word in words)
            for modules, found in (
                (use.calls_interface, "ALL_ATTENTION_FUNCTIONS" in words),
                (use.makes_mask, not words.isdisjoint(_MASK_MAKERS)),
                (use.tests_for_sdpa, reads_name and "sdpa" in words),
                (use.tests_for_eager, reads_name and "eager" in words),
            ):
                if found:
                    modules.add(function.__module__)
            for item in map(function.__globals__.get, words):
                named = list(item.values()) if isinstance(item, dict) and "eager" in item else None
                use.picks_class_by_name |= reads_name and named is not None
                parts += [p for p in named or [item] if is_part(p) and _is_model_code(p) and p not in parts]
    return use


def calls_interface(model_class: type) -> bool:
    return bool(_attention_use(model_class).calls_interface)


def makes_masks_for_interface(model_class: type) -> bool:
    """Whether its own code makes masks and calls attention functions. A model inside it does not count."""
    use = _attention_use(model_class)
    return bool(use.makes_mask and use.calls_interface)


def _has_unchecked(modules: set[str]) -> bool:
    # In some versions of transformers, a checked model still has attention of its own.
    return any(
        name not in _CHECKED_MODELS or not hasattr(sys.modules[name], "ALL_ATTENTION_FUNCTIONS")
        for name in modules
    )


def _why_unsupported(model_class: Any, is_being_made: bool = False) -> str | None:
    use = _attention_use(model_class)
    if is_being_made and use.picks_class_by_name:
        return "it has only attention layers of its own"
    if not model_class._supports_sdpa and _has_unchecked(
        use.calls_interface | use.makes_mask | use.tests_for_eager
    ):
        return "it does not support attn_implementation='sdpa', whose masks and arguments fullwarp takes"
    if _has_unchecked(use.tests_for_sdpa):
        return "its code treats the name 'sdpa' specially, so another name could change its output"
    return None


def _refusal(model_class: type, reason: str) -> str:
    return (
        f"fullwarp's attention is not known to be right for {model_class.__name__}: {reason}. Leave "
        "attn_implementation out, or give it as a dict that names only the other parts of a composite model"
    )


def _check_model(model: Any, is_being_made: bool) -> None:
    # transformers asks only the outermost of the models that share a config.
    for part in model.modules():
        if hasattr(part, "_supports_sdpa") and getattr(part, "config", None) is model.config:
            model_class: type = type(part)
            reason = _why_unsupported(model_class, is_being_made)
            if reason is not None:
                raise NotImplementedError(_refusal(model_class, reason))
            use = _attention_use(model_class)
            if use.has_attention_layer and not use.calls_interface:
                message = (
                    f"{model_class.__name__} has attention layers of its own, which do not run on fullwarp"
                )
                warnings.warn(message, stacklevel=1)


def check_models_on_selection(name: str) -> None:
    """From now on, a model that is made with this implementation, or switched to it, is checked."""
    from transformers import PreTrainedModel

    choose: Callable[..., str] = PreTrainedModel.get_correct_attn_implementation

    @wraps(choose)
    def choose_and_check(model: Any, requested_attention: str | None, is_init_check: bool = False) -> str:
        chosen = choose(model, requested_attention, is_init_check)
        if chosen == name:
            _check_model(model, is_init_check)
            allow_continuous_batching(name)
        return chosen

    if name not in _REGISTERED_NAMES:
        _REGISTERED_NAMES.add(name)
        PreTrainedModel.get_correct_attn_implementation = choose_and_check


def subclasses(cls: type) -> Iterator[Any]:
    direct: list[type] = cls.__subclasses__()
    for subclass in direct:
        yield subclass
        yield from subclasses(subclass)


@cache
def _refusal_for_config(config_class: type) -> str | None:
    from transformers import PreTrainedModel

    package = config_class.__module__.rpartition(".")[0]
    for model_class in subclasses(PreTrainedModel):
        if model_class.config_class is config_class and model_class.__module__.rpartition(".")[0] == package:
            reason = _why_unsupported(model_class)
            if reason is not None:
                return _refusal(model_class, reason)
    return None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def check_config(config_class: type) -> None:
    """For a name that was written straight into a model's config, which transformers does not notice."""
    refusal = _refusal_for_config(config_class)
    if refusal is not None:
        raise NotImplementedError(refusal)


def _model_types(config_class: type) -> set[str]:
    """A user's config may give a model of transformers a `model_type` of its own."""
    return {getattr(base, "model_type", "") for base in config_class.__mro__}


def has_rotary_positions(config_class: type) -> bool:
    """Then only the distances between tokens count."""
    return hasattr(config_class, "rope_parameters")


def takes_coordinates(config_class: type) -> bool:
    return not _model_types(config_class).isdisjoint(_TAKES_COORDINATES)


def cannot_pack(config_class: type) -> bool:
    """Whether packed sequences would affect each other, whatever the attention function does."""
    types = _model_types(config_class)
    # The text encoders of CLIP and its like. The decoders that are named so have rotary positions.
    pools_row = any(name.endswith("_text_model") for name in types) and not has_rotary_positions(config_class)
    return pools_row or not types.isdisjoint(_CANNOT_PACK)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def needs_causal_mask(config_class: type) -> bool:
    return not _model_types(config_class).isdisjoint(_NEEDS_CAUSAL_MASK)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def mask_ignores_positions(config_class: type) -> bool:
    """Whether the positions of the model's text come to the attention function, but not to its masks."""
    return any(map(_mask_ignores_positions, _model_types(config_class)))


@cache
def _mask_ignores_positions(model_type: str) -> bool:
    import transformers
    from transformers.models.auto import modeling_auto

    if model_type in _MASK_IGNORED_POSITIONS:
        return tuple(map(int, transformers.__version__.split(".")[:2])) < (5, 27)
    # Text encoders, such as BERT. Elsewhere the positions may be an image's, or those of other tokens.
    return model_type in _MASK_IGNORES_POSITIONS or (
        model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        and model_type not in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    )
