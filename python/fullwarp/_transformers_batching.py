"""Continuous batching in transformers: one step's queries are packed, and its cache is paged."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from fullwarp._arguments import PAGE_GROUP
from fullwarp._attention import attention_paged, attention_varlen

#: What continuous batching hands to each layer, beside the offsets.
BATCHING_ARGUMENTS = frozenset(
    (
        *("block_table", "cache", "k_cache", "v_cache", "read_index", "write_index"),
        *("logits_indices", "logits_processor_args", "max_seqlen_k", "max_seqlen_q"),
    )
)
_NAMES: set[str] = set()


class _Step(NamedTuple):
    """A step that decodes one token for each sequence. Rows that only pad the batch have no keys."""

    key_lengths: Tensor
    #: The token that each row writes, and its page and slot. A padding row repeats the first row's write.
    tokens: Tensor
    places: tuple[Tensor, Tensor]


#: By the step's query offsets, which every layer gets.
_STEPS = WeakTensorKeyDictionary()


def _plan_step(key_offsets: Tensor, table: Tensor, slots: int) -> _Step:
    key_lengths = key_offsets[: len(table) + 1].diff()
    tokens = torch.arange(len(table), device=table.device) * (key_lengths > 0)
    positions = key_lengths[tokens].long() - 1
    return _Step(key_lengths, tokens, (table[tokens, positions // slots].long(), positions % slots))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _decode(layer: int, q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any], **options: Any) -> Tensor:
    k_pages, v_pages, table = given["k_cache"], given["v_cache"], given["block_table"][: len(q)]
    step = _STEPS.get(given["cu_seq_lens_q"])
    # A CUDA graph is captured with the tensors of its warm-up, and must hold this work too.
    if step is None or layer == 0:
        step = _STEPS[given["cu_seq_lens_q"]] = _plan_step(given["cu_seq_lens_k"], table, k_pages.shape[1])
    k_pages.index_put_(step.places, k.index_select(0, step.tokens))
    v_pages.index_put_(step.places, v.index_select(0, step.tokens))
    out: Tensor = attention_paged(q[:, None], k_pages, v_pages, table, step.key_lengths, True, **options)
    return out[:, 0]


def _window_of(config: Any, layer: int) -> int | None:
    """By the rule that transformers' cache and masks follow. The window counts the query itself."""
    window: int | None = getattr(config, "sliding_window", None)
    types = getattr(config, "layer_types", None)
    return window if types is None or types[layer] == "sliding_attention" else None


def _update_cache(
    cache: Any, layer: int, is_sliding: bool, key: Tensor, value: Tensor, given: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """In transformers 5.17 this is the attention function's job. In 5.27 the model has done it."""
    if isinstance(given["cu_seq_lens_k"], dict):
        given["cu_seq_lens_k"] = given["cu_seq_lens_k"][
            "sliding_attention" if is_sliding else "full_attention"
        ]
    if value.shape[-1] < key.shape[-1]:
        # The cache has one head size.
        value = torch.nn.functional.pad(value, (0, key.shape[-1] - value.shape[-1]))
    if given.get("block_table") is None:
        keys, values = cache.update(key, value, layer, given["read_index"], given["write_index"])
        return keys, values
    group, index = cache.layer_index_to_group_indices[layer]
    given["block_table"] = given["block_table"][group]
    given["k_cache"] = cache.key_cache[index].unflatten(0, (-1, cache.block_size))
    given["v_cache"] = cache.value_cache[index].unflatten(0, (-1, cache.block_size))
    return key[0].transpose(0, 1), value[0].transpose(0, 1)


def attend_in_batch(
    module: Any, query: Tensor, key: Tensor, value: Tensor, given: dict[str, Any], **options: Any
) -> Tensor:
    """`given` holds `BATCHING_ARGUMENTS` and the offsets. Each sequence sees only its own earlier keys."""
    layer, cache = module.layer_idx, given.get("cache")
    window = _window_of(module.config, layer)
    options["window"] = None if window is None else (window - 1, 0)
    if cache is not None and hasattr(cache, "key_cache"):
        k, v = _update_cache(cache, layer, window is not None, key, value, given)
    elif isinstance(given["cu_seq_lens_k"], dict):
        raise NotImplementedError(
            f"{type(module).__name__} has not updated the cache of continuous batching, so fullwarp "
            "cannot find its keys. Use `generate`"
        )
    else:
        k, v = key[0].transpose(0, 1), value[0].transpose(0, 1)
    q = query[0].transpose(0, 1)
    out: Tensor
    if given.get("block_table") is None:
        out = attention_varlen(
            q, k, v, given["cu_seq_lens_q"], given["cu_seq_lens_k"], is_causal=True, **options
        )
    else:
        out = _decode(layer, q, k, v, given, **options)
    return out[None, :, :, : value.shape[-1]].contiguous()


def _is_ours(config: Any) -> bool:
    return config is not None and str(config._attn_implementation).removeprefix("paged|") in _NAMES


def _keep_our_name(switch: Callable[..., None], has_paged_names: bool) -> Callable[..., None]:
    """transformers would switch to FlashAttention where that is installed, or refuse our name."""

    @wraps(switch)
    def switch_unless_ours(manager: Any, model: Any, *arguments: Any, **keywords: Any) -> None:
        name = model.config._attn_implementation
        if not _is_ours(model.config):
            switch(manager, model, *arguments, **keywords)
        elif has_paged_names and name in _NAMES:
            model.set_attn_implementation(f"paged|{name}")
            manager._original_attn_impl = name

    return switch_unless_ours


def _no_graphs_on_the_cpu(initialise: Callable[..., None]) -> Callable[..., None]:
    """For an implementation without masks, transformers chooses CUDA graphs if the machine has any GPU."""

    @wraps(initialise)
    def initialise_for_device(
        manager: Any,
        model: Any,
        generation_config: Any,
        continuous_batching_config: Any,
        *rest: Any,
        **more: Any,
    ) -> None:
        batching = continuous_batching_config
        if _is_ours(model.config) and model.device.type == "cpu" and batching.use_cuda_graph is None:
            batching = copy(batching)
            batching.use_cuda_graph = False
        initialise(manager, model, generation_config, batching, *rest, **more)

    return initialise_for_device


def _count_as_flash(is_flash: Callable[..., bool]) -> Callable[..., bool]:
    """That is how transformers asks whether a step needs no mask, and so may be a CUDA graph."""

    @wraps(is_flash)
    def is_flash_or_ours(config: Any = None, *arguments: Any, **keywords: Any) -> bool:
        return (_is_ours(config) and not arguments and not keywords) or is_flash(
            config, *arguments, **keywords
        )

    return is_flash_or_ours


def _keep_block_table(ensure: Callable[..., None], initialization: Any) -> Callable[..., None]:
    """transformers would switch it off, and each layer would copy its keys out of the pages in each step."""

    def layers_have_tables(config: Any) -> bool:
        # In transformers 5.17 the cache itself looks.
        allocators = getattr(initialization, "ATTN_TYPE_TO_ALLOCATOR", None)
        return allocators is None or all(
            allocators[kind].supports_block_table for kind in initialization.group_layers_by_attn_type(config)
        )

    @wraps(ensure)
    def ensure_unless_ours(config: Any, batching: Any, *arguments: Any, **keywords: Any) -> None:
        slots = getattr(batching, "page_size", None) or batching.block_size
        if not (_is_ours(config) and slots % PAGE_GROUP == 0 and layers_have_tables(config)):
            ensure(config, batching, *arguments, **keywords)

    return ensure_unless_ours


def allow_continuous_batching(name: str) -> None:
    """From now on, continuous batching keeps this implementation, and treats it as it does FlashAttention."""
    if name in _NAMES:
        return
    from transformers import AttentionInterface

    try:
        from transformers.generation.continuous_batching import cache, continuous_api, initialization
    except ImportError:
        # Such an early transformers refuses our name for continuous batching.
        return

    # In transformers 5.17 only such a name, which has no mask function, keeps the model from making masks.
    has_paged_names = not hasattr(cache, "HookedDummyCache")
    if has_paged_names:
        AttentionInterface.register(f"paged|{name}", AttentionInterface()[name])
    is_first = not _NAMES
    _NAMES.add(name)
    if not is_first:
        return
    wrappers: list[tuple[Any, str, Callable[[Any], Any]]] = [
        (
            continuous_api.ContinuousBatchingManager,
            "switch_to_cb_friendly_attn",
            lambda switch: _keep_our_name(switch, has_paged_names),
        ),
        (continuous_api.ContinuousBatchingManager, "__init__", _no_graphs_on_the_cpu),
        *((module, "is_flash_attention_requested", _count_as_flash) for module in (initialization, cache)),
        *(
            (initialization, check, lambda ensure: _keep_block_table(ensure, initialization))
            for check in ("ensure_block_table_is_available", "ensure_decode_fast_path_is_available")
        ),
    ]
    for owner, attribute, wrap in wrappers:
        if hasattr(owner, attribute):
            setattr(owner, attribute, wrap(getattr(owner, attribute)))
