"""A tiny random model for each of transformers' model types, and the ways that users call one."""

import copy
import inspect
import re
from functools import partial

import torch
import transformers
from transformers.models.auto import modeling_auto

VOCABULARY, WIDTH, LENGTH = 128, 64, 12
#: Longer than a prompt, so that generation starts inside the window and then leaves it.
WINDOW = 16
MOST_WEIGHTS = 30_000_000
SIZES = {
    WIDTH: """hidden_size d_model n_embd dim embed_dim emb_dim embedding_size embedding_dim
        word_embed_proj_dim intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim
        hidden_dim moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        ffn_hidden_size expert_ffn_hidden_size dff d_inner intermediate_size_mlp dense_intermediate_size
        out_hidden_size encoder_hidden_size cross_attention_hidden_size pooler_hidden_size
        output_hidden_size lru_width mlp_dim""",
    VOCABULARY: "vocab_size vocab_size_per_layer_input decoder_vocab_size src_vocab_size tgt_vocab_size",
    WINDOW: "sliding_window attention_chunk_size",
    16: """head_dim d_kv d_head swa_head_dim kv_channels v_head_dim kv_lora_rank q_lora_rank
        hidden_size_per_layer_input linear_key_head_dim linear_value_head_dim mamba_d_state ssm_state_size
        mamba_chunk_size patch_size index_head_dim qk_head_dim""",
    32: "image_size",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    4: """num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads
        attention_heads num_experts num_local_experts n_routed_experts moe_num_experts linear_num_key_heads
        linear_num_value_heads encoder_num_attention_heads decoder_num_attention_heads""",
    2: """num_key_value_heads num_experts_per_tok num_experts_per_token moe_topk moe_k attn_layer_period
        full_attention_interval""",
    1: "n_group topk_group attn_layer_offset",
}
DEPTHS = """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers
    num_encoder_layers depth"""
#: Some types have no default for these.
UNSET = "head_dim vocab_size n_routed_experts num_experts_per_tok"
LATENT_HEADS = {"num_key_value_heads": 4, "head_dim": 8}
#: Gemma 4 drops queries only where its last layers reuse the keys of earlier ones.
GEMMA4 = {
    "global_head_dim": 16,
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}
#: What reaches the attention that a type's defaults leave out.
SPECIAL = {
    "bamba": {"attn_layer_indices": [1], "mamba_n_heads": 4, "mamba_d_head": 32},
    "embedding_gemma2_text": {"global_head_dim": 16},
    "gemma4_text": GEMMA4,
    "gemma4_unified_text": GEMMA4,
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], "mamba_n_heads": 4, "mamba_d_head": 32},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "patchtsmixer": {"self_attn": True},
}


def model_types():
    return sorted({*modeling_auto.MODEL_MAPPING_NAMES, *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES})


def _class_of(model_type):
    for names in (
        modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        modeling_auto.MODEL_MAPPING_NAMES,
    ):
        if model_type in names:
            name = names[model_type]
            return getattr(transformers, name if isinstance(name, str) else name[0])
    raise KeyError(model_type)


def _shrunk(config, depth):
    """The arguments that make `config` small. With no depth, its layers stay as they are."""
    sizes = {name: size for size, names in SIZES.items() for name in names.split()}
    given = vars(config)
    if given.get("kv_lora_rank"):
        sizes |= LATENT_HEADS
    if depth:
        sizes |= dict.fromkeys(DEPTHS.split(), depth)
    small = {name: size for name, size in sizes.items() if type(given.get(name)) is int and given[name] > 0}
    small |= {name: sizes[name] for name in UNSET.split() if given.get(name, 0) is None}
    if "num_key_value_heads" in given and given["num_key_value_heads"] in (
        None,
        given.get("num_attention_heads"),
    ):
        small["num_key_value_heads"] = 4
    for name, value in given.items():
        if isinstance(value, transformers.PreTrainedConfig):
            kind = {"model_type": value.model_type} if value.model_type else {}
            small[name] = kind | _shrunk(value, depth)
        elif name.endswith(("token_id", "token_index")) and isinstance(value, int) and value >= VOCABULARY:
            small[name] = 0 if name.startswith("pad") else VOCABULARY - 1 - len(small) % 30
        elif name == "prediction_length" and value is None:
            small |= {name: 4, "num_time_features": 1}
        elif name == "layer_types" and depth and value:
            small[name] = (list(dict.fromkeys(value)) * depth)[:depth]
        elif (
            name == "rope_parameters"
            and value
            and ("mrope_section" in value or re.search("_vl|glm4v|glm_ocr|omni", config.model_type))
        ):
            small[name] = value | {"mrope_section": [2, 3, 3], "partial_rotary_factor": 1.0}
    return small | SPECIAL.get(config.model_type, {})


def make(model_class, config, implementation):
    torch.manual_seed(0)
    model = model_class._from_config(
        copy.deepcopy(config), attn_implementation=implementation, dtype=torch.float32
    )
    # The usual tiny weights leave attention nearly uniform, and biases and gates at zero, which hides faults.
    torch.manual_seed(0)
    with torch.no_grad():
        for module in model.modules():
            for weight in module.parameters(recurse=False):
                if isinstance(module, torch.nn.Embedding):
                    weight.normal_()
                elif weight.is_floating_point() and weight.ndim > 1 and weight.numel():
                    weight.normal_(std=max(weight[0].numel() if weight.ndim != 3 else 0, WIDTH) ** -0.5)
                elif weight.is_floating_point() and not weight.any():
                    weight.normal_(std=0.3)
    return model.eval()


def build(model_type, calls=None, **changes):
    """Gives a class, a small config, and the outputs with eager attention; None if no such model runs."""
    for depth in (2, 4, None):
        try:
            model_class = _class_of(model_type)
            config_class = transformers.CONFIG_MAPPING[model_type]
            config = config_class(**_shrunk(config_class(), depth) | changes)
            with torch.device("meta"):
                weights = model_class._from_config(
                    copy.deepcopy(config), attn_implementation="eager"
                ).num_parameters()
            if weights > MOST_WEIGHTS:
                continue
            model = make(model_class, config, "eager")
        except Exception:
            continue
        expected = {
            name: out for name, out in run_all(model, calls).items() if not isinstance(out, Exception)
        }
        if expected:
            return model_class, config, expected
    return None


def _inputs(model, padding=None, length=LENGTH):
    generator = torch.Generator().manual_seed(1)
    noise = partial(torch.randn, generator=generator)
    config, takes = model.config, inspect.signature(model.forward).parameters
    inputs = {}
    if model.main_input_name == "input_values":
        inputs["input_values"] = noise(2, 4000)
    elif model.main_input_name == "input_features" and hasattr(config, "num_mel_bins"):
        inputs["input_features"] = noise(
            2, config.num_mel_bins, 2 * getattr(config, "max_source_positions", 20)
        )
    elif model.main_input_name == "input_features":
        inputs["input_features"] = noise(2, 40, getattr(config, "input_feat_per_channel", 80))
    elif "past_time_features" in takes:
        past = config.context_length + max(config.lags_sequence)
        inputs |= {"past_values": noise(2, past), "past_time_features": noise(2, past, 1)}
        inputs |= {"future_values": noise(2, 4), "future_time_features": noise(2, 4, 1)}
        inputs["past_observed_mask"] = torch.ones(2, past)
    elif "past_values" in takes:
        inputs["past_values"] = noise(2, config.context_length, config.num_input_channels)
    elif "input_ids" in takes:
        inputs["input_ids"] = torch.randint(5, 90, (2, length), generator=generator)
    is_chat_model = "input_ids" in takes and model.can_generate()
    if "pixel_values" in takes and (not is_chat_model or takes["pixel_values"].default is not None):
        size = getattr(getattr(config, "vision_config", config), "image_size", None)
        inputs["pixel_values"] = noise(2, 3, *[size if isinstance(size, int) else 64] * 2)
    if "bbox" in takes:
        inputs["bbox"] = torch.zeros(2, length, 4, dtype=torch.long)
    if padding:
        first = inputs.get("input_ids", inputs.get("input_values", inputs.get("input_features")))
        mask = inputs["attention_mask"] = torch.ones(first.shape[:2], dtype=torch.long)
        third = mask.shape[1] // 3
        mask[1, slice(third) if padding == "left" else slice(-third, None)] = 0
    if "decoder_input_ids" in takes:
        inputs["decoder_input_ids"] = torch.randint(5, 90, (2, 7), generator=generator)
    return inputs


def _forward(model, padding=None, length=LENGTH, **options):
    """The outputs, less those at padded positions, which mean nothing."""
    inputs = _inputs(model, padding, length)
    mask = inputs.get("attention_mask")
    out = model(**inputs, **options)
    tensors = [t for t in out.values() if isinstance(t, torch.Tensor) and t.is_floating_point()]
    return [t[mask.bool()] if mask is not None and t.shape[:2] == mask.shape else t for t in tensors]


def _packed(model):
    positions = torch.cat([torch.arange(5), torch.arange(LENGTH - 5)]).expand(2, -1)
    return _forward(model, position_ids=positions, use_cache=False)


def _continued(model):
    """Several new tokens after a cache, as in a chat's second turn."""
    ids = _inputs(model)["input_ids"]
    first = model(input_ids=ids[:, :8], use_cache=True)
    name = next(name for name in ("past_key_values", "cache") if first.get(name) is not None)
    return [model(input_ids=ids[:, 8:], **{name: first[name]})[0]]


def _with_image(model):
    config, takes = model.config, inspect.signature(model.forward).parameters
    vision = config.vision_config
    if "image_grid_thw" in takes:
        patch = 3 * getattr(vision, "temporal_patch_size", 1) * vision.patch_size**2
        image = {"pixel_values": torch.randn(16, patch), "image_grid_thw": torch.tensor([[1, 4, 4]])}
    else:
        image = {"pixel_values": torch.randn(1, 3, vision.image_size, vision.image_size)}
    tokens = len(model.base_model.get_image_features(**image, return_dict=True).pooler_output[0])
    ids = torch.tensor([[5, 6, *[config.image_token_id] * tokens, 7, 8]])
    types = {name: (ids == config.image_token_id).long() for name in takes if name.endswith("token_type_ids")}
    return [model(input_ids=ids, **image, **types).logits]


def _generated(model, padding, **options):
    inputs = _inputs(model, padding)
    inputs.pop("decoder_input_ids", None)
    steps = WINDOW - LENGTH + 2
    out = model.generate(
        **inputs,
        **options,
        min_new_tokens=steps,
        max_new_tokens=steps,
        do_sample=False,
        disable_compile=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return list(out.logits)


CALLS = {
    "plain": _forward,
    "left padding": partial(_forward, padding="left"),
    "right padding": partial(_forward, padding="right"),
    "beyond the window": partial(_forward, length=WINDOW + 4),
    "last logits": partial(_forward, logits_to_keep=3),
    "packed": _packed,
    "image": _with_image,
    "continued": _continued,
    "generated": partial(_generated, padding="left"),
    "static cache": partial(_generated, padding=None, cache_implementation="static"),
}


def run_all(model, names=None):
    """Each call's tensors, or what it raised."""
    results = {}
    for name in names or CALLS:
        if names is None and isinstance(results.get("plain"), Exception):
            break
        torch.manual_seed(0)
        try:
            with torch.no_grad():
                results[name] = CALLS[name](model)
            assert results[name]
            assert not any(tensor.isnan().any() for tensor in results[name])
        except Exception as error:
            results[name] = error
    return results


def judge(got, expected, tolerance=2e-3):
    """Gives "right", "refused", or what went wrong."""
    if isinstance(got, Exception):
        return (
            "refused"
            if isinstance(got, NotImplementedError) and re.search("fullwarp|flash takes", str(got))
            else repr(got)
        )
    for ours, theirs in zip(got, expected, strict=True):
        ours, theirs = (tensor.float().nan_to_num(posinf=0, neginf=0) for tensor in (ours, theirs))
        if ours.shape != theirs.shape:
            return f"shaped {ours.shape}"
        if ours.numel() and (ours - theirs).norm() > tolerance * theirs.norm():
            return f"off by {(ours - theirs).norm() / theirs.norm():.2g} of its size"
    return "right"
