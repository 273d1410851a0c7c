"""Which keyword arguments our attention function for transformers may leave unused."""

from collections.abc import Mapping
from typing import Any

#: Models hand whatever they were called with down to their attention function. These are meant for other
#: layers, or are already part of the queries, the keys or the mask.
_WITHOUT_EFFECT = frozenset(
    """
    labels logits_to_keep num_items_in_batch num_logits_to_keep output_hidden_states output_router_logits
    return_dict return_loss shift_labels output_hidden_states_before_downsampling

    cache_offset cache_params cache_position cycle_offset istft_cache padding_cache past_key_value
    past_key_values shared_kv_states use_cache use_streaming

    decoder_position_ids interpolate_pos_encoding max_length_k max_length_q max_seqlen pixel_position_ids
    position_embeddings position_ids rope_deltas seq_idx

    input_ids inputs_embeds decoder_attention_mask decoder_input_ids decoder_inputs_embeds
    encoder_attention_mask encoder_hidden_states encoder_outputs per_layer_inputs ple_input_ids query_embeds
    t_cond timestep_embeds

    length mm_token_type_ids modality offset_mapping overflow_to_sample_mapping prompt_length
    sentence_embedding special_tokens_mask token_type_ids

    cross_attention_gate cross_attention_mask deepstack_visual_embeds
    full_text_row_masked_out_mask grid_thw image_attention_mask image_grid_hw image_grid_thw image_sizes
    merge_sizes patch_attention_mask pixel_attention_mask pixel_mask pixel_values pixel_values_videos
    second_per_grid_ts spatial_shapes video_grid_thw visual_pos_masks

    input_features input_features_mask input_values latents_mask num_lookahead_tokens padding_mask
    padding_mask_videos

    always_partition deterministic do_pooling
    """.split()  # noqa: SIM905
)
_RECURRENT_LAYERS = frozenset(("conv", "hybrid", "hybrid_sliding", "linear_attention", "mamba"))


def _refusal(name: str, value: Any, keys: int, has_mask: bool) -> str | None:
    if value is None or name in _WITHOUT_EFFECT:
        return None
    if name == "output_attentions":
        return "fullwarp keeps no attention weights. Use attn_implementation='eager'" if value else None
    if name == "sliding_window":
        # The mask holds the window, as it does for eager attention.
        if has_mask or (isinstance(value, int) and keys <= value):
            return None
        return (
            f"fullwarp got a sliding window of {value} for {keys} keys, but the model's mask has none. "
            "transformers' own implementations disagree on what that means. Set the window in the config"
        )
    if name == "cache" and any(cls.__name__ == "Cache" for cls in type(value).__mro__):
        return None
    return (
        f"fullwarp's attention does not take `{name}`, and leaving it out could change the output. If it is "
        "your own argument and the model does not need it, drop it; otherwise leave attn_implementation out"
    )


def check_packing_by_positions(config: Any, arguments: Mapping[str, Any]) -> None:
    """A recurrent layer learns where a sequence starts only from offsets or `seq_idx`."""
    layer_types = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ()
    if arguments.get("seq_idx") is None and any(kind in _RECURRENT_LAYERS for kind in layer_types):
        raise NotImplementedError(
            "fullwarp found packed sequences, but this model's recurrent layers would carry their state from "
            "one into the next. Put each sequence into a row of its own, and pad the rows"
        )


def check_arguments(arguments: Mapping[str, Any], keys: int, has_mask: bool) -> None:
    for name, value in arguments.items():
        refusal = _refusal(name, value, keys, has_mask)
        if refusal is not None:
            raise NotImplementedError(refusal)
