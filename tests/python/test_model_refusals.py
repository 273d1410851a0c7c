"""The ways in which a model or an argument that fullwarp would get wrong can reach it."""

import fullwarp
import pytest
import tiny_models
import torch
import transformers
from transformers.masking_utils import create_causal_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

IDS = torch.arange(5, 17)[None]


@pytest.fixture(scope="module", autouse=True)
def _registered():
    fullwarp.torch.register()
    with torch.no_grad():
        yield


def tiny(model_type, implementation="fullwarp", **changes):
    model_class, config, *_ = tiny_models.build(model_type, calls=["plain"], **changes)
    return tiny_models.make(model_class, config, implementation)


@pytest.fixture(scope="module")
def llama():
    return tiny("llama")


@pytest.mark.parametrize("model_type", ["bloom", "mpnet", "gpt_neo"])
def test_a_saved_model_that_would_misuse_our_mask_is_refused_on_loading(model_type, tmp_path):
    tiny(model_type, "eager").save_pretrained(tmp_path)
    with pytest.raises(NotImplementedError, match=r"not known to be right for \w+Model"):
        transformers.AutoModel.from_pretrained(tmp_path, attn_implementation="fullwarp")


def test_a_refused_switch_leaves_the_model_as_it_was():
    model = tiny("splinter", "eager")
    before = model(IDS)[0]
    with pytest.raises(NotImplementedError, match="SplinterModel"):
        model.set_attn_implementation("fullwarp")
    assert torch.equal(model(IDS)[0], before)


@pytest.mark.parametrize("model_type", ["bloom", "mpnet", "splinter"])
def test_a_name_written_into_the_config_is_refused_on_calling(model_type):
    model = tiny(model_type, "eager")
    model.config._attn_implementation = "fullwarp"
    with pytest.raises(NotImplementedError, match="not known to be right"):
        model(IDS)


def test_each_part_of_a_composite_model_is_checked():
    vit, trocr = (tiny(name, "eager").config for name in ("vit", "trocr"))
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(vit, trocr)

    def logits(implementation):
        model = tiny_models.make(transformers.VisionEncoderDecoderModel, config, implementation)
        return model(pixel_values=torch.randn(1, 3, 32, 32), decoder_input_ids=IDS).logits

    for implementation in ("fullwarp", {"decoder": "fullwarp"}):
        with pytest.raises(NotImplementedError, match="TrOCRDecoder"):
            logits(implementation)
    torch.testing.assert_close(logits({"encoder": "fullwarp"}), logits("eager"), atol=1e-4, rtol=0)


def test_a_model_that_keeps_its_own_attention_says_so():
    with pytest.warns(UserWarning, match="DebertaV2Model has attention layers of its own"):
        model = tiny("deberta-v2")
    assert torch.equal(model(IDS).logits, tiny("deberta-v2", "eager")(IDS).logits)


class CustomConfig(transformers.PreTrainedConfig):
    model_type = "custom"


def eager_attention(module, query, key, value, mask, **_):
    return (query @ key.mT / 8**0.5 + mask).softmax(-1).matmul(value).transpose(1, 2), None


class CustomModel(transformers.PreTrainedModel):
    """As remote code is: of a type that transformers does not know."""

    _supports_sdpa = True

    def forward(self, x):
        mask = create_causal_mask(self.config, x, None, None)
        return self.attend(x[:, None], mask)

    def attend(self, x, mask):
        function = ALL_ATTENTION_FUNCTIONS.get_interface(self.config._attn_implementation, eager_attention)
        return function(self, x, x, x, mask)[0]


class UndeclaredModel(CustomModel):
    _supports_sdpa = False


class BranchingModel(CustomModel):
    def attend(self, x, mask):
        return super().attend(x, mask if self.config._attn_implementation in ("eager", "sdpa") else None)


def test_custom_code_that_follows_sdpas_rules_is_right():
    x = torch.randn(2, 5, 8)
    ours, eager = (CustomModel(CustomConfig(attn_implementation=name))(x) for name in ("fullwarp", "eager"))
    torch.testing.assert_close(ours, eager)


@pytest.mark.parametrize(
    ("model_class", "cause"), [(UndeclaredModel, "support"), (BranchingModel, "specially")]
)
def test_other_custom_code_is_refused(model_class, cause):
    with pytest.raises(NotImplementedError, match=f"{model_class.__name__}: .*{cause}"):
        model_class(CustomConfig(attn_implementation="fullwarp"))


def test_minimax_m3s_sparse_layers_are_refused():
    model = tiny(
        "minimax_m3_vl_text",
        layer_types=None,
        index_n_heads=2,
        sparse_attention_config={"sparse_attention_freq": [1, 1]},
    )
    with pytest.raises(NotImplementedError, match="block_indices"):
        model(IDS)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"new_kind_of_bias": torch.ones(1)}, "new_kind_of_bias"),
        ({"sliding_window": 4}, "sliding window"),
        ({"cu_seq_lens_q": torch.tensor([0, 5, 12]), "attention_mask": IDS > 6}, "not both"),
        ({"cu_seq_lens_q": torch.tensor([0, 12]), "attention_mask": IDS > 6}, "not both"),
        ({"cu_seq_lens_k": torch.tensor([0, 5, 12])}, "only with"),
        ({"cu_seqlens": torch.tensor([0, 5, 12])}, "calls these offsets cu_seq_lens_q"),
        ({"attention_mask": torch.randn(1, 1, 12, 12)}, "bias"),
        ({"attention_mask": torch.zeros(1, 1, 12, 12, requires_grad=True)}, "bias"),
        ({"attention_mask": torch.ones(1, 1, 12, 12, dtype=torch.long)}, "int64"),
        ({"output_attentions": True}, "weights"),
    ],
)
def test_an_argument_that_could_change_the_output_is_refused(llama, arguments, cause):
    with pytest.raises(NotImplementedError, match=cause):
        llama(IDS, **arguments)


def test_arguments_that_change_nothing_are_taken(llama):
    arguments = {
        "new_kind_of_bias": None,
        "token_type_ids": torch.zeros_like(IDS),
        "sliding_window": 12,
        "cu_seq_lens_q": torch.tensor([0, 12]),
        "output_attentions": False,
        "output_hidden_states": True,
        "labels": IDS,
        "num_items_in_batch": 11,
    }
    assert torch.equal(llama(IDS, **arguments).logits, llama(IDS).logits)


@pytest.mark.parametrize("offsets", [[0, 5, 12], [0, 12], [4, 24], [4, 8, 24], [0]])
def test_offsets_that_leave_tokens_out_are_refused(llama, offsets):
    with pytest.raises(RuntimeError, match="start at 0, and end at the count of tokens in the whole batch"):
        llama(IDS.expand(2, -1), cu_seq_lens_q=torch.tensor(offsets))


@pytest.mark.parametrize("packed_by", ["position_ids", "attention_mask"])
@pytest.mark.parametrize("model_type", ["llama", "bert"])
def test_offsets_must_agree_with_any_other_packing(model_type, packed_by):
    model, tokens = tiny(model_type), torch.arange(12)
    blocks = (tokens[:, None] // 4 == tokens // 4)[None, None]
    mask = blocks.tril() if model_type == "llama" else blocks
    packing = {packed_by: tokens[None] % 4 if packed_by == "position_ids" else mask}
    with_offsets = model(IDS, **packing, cu_seq_lens_q=torch.tensor([0, 4, 4, 8, 12])).logits
    torch.testing.assert_close(with_offsets, model(IDS, **packing).logits)
    for offsets in ([0, 8, 12], [0, 12], [0, 2, 4, 8, 12], [0, 3, 8, 12]):
        with pytest.raises(RuntimeError, match="packs other sequences"):
            model(IDS, **packing, cu_seq_lens_q=torch.tensor(offsets))


def test_chunks_in_a_padded_batch_are_followed():
    models = (tiny("llama4_text", name, attention_chunk_size=4) for name in ("fullwarp", "eager"))
    ours, eager = (model(IDS, attention_mask=IDS > 6).logits[IDS > 6] for model in models)
    torch.testing.assert_close(ours, eager, atol=1e-4, rtol=0)


def test_padding_that_sees_a_packed_sequence_is_refused(llama):
    tokens = torch.arange(12)
    mask = (tokens[:, None] // 4 == tokens // 4).tril() & (tokens < 10)
    with pytest.raises(NotImplementedError, match="padding that sees a packed sequence"):
        llama(IDS, attention_mask=mask[None, None])


def test_dropout_is_refused():
    with pytest.raises(NotImplementedError, match="dropout"):
        tiny("llama", attention_dropout=0.1).train()(IDS)


def test_the_checks_do_not_break_a_compiled_graph(llama):
    def attend(x):
        layer = llama.model.layers[0].self_attn
        return ALL_ATTENTION_FUNCTIONS["fullwarp"](layer, x, x, x, None, use_cache=True)[0]

    x = torch.randn(1, 4, 5, 16)
    assert torch.equal(torch.compile(attend, backend="eager", fullgraph=True)(x), attend(x))
    torch.testing.assert_close(torch.compile(llama, backend="eager")(IDS).logits, llama(IDS).logits)


@pytest.mark.parametrize("name", ["eager", "fullwarp_flash", "paged|fullwarp"])
def test_a_name_that_changes_what_models_pass_is_refused(name):
    with pytest.raises(ValueError, match="meaning of its own"):
        fullwarp.torch.register(name)
