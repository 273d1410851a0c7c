"""Each of transformers' model types gives the right output, or is refused.

FULLWARP_MODEL_TYPES=all tries every type that can be made tiny, and a list with commas tries those.
"""

import os

import pytest
import tiny_models
from fullwarp._transformers_models import mask_ignores_positions
from training_batches import registered_on_one_thread
from transformers.models.falcon import modeling_falcon

pytestmark = pytest.mark.filterwarnings("ignore")

DECODER = {"plain", "left padding", "right padding", "last logits", "continued", "generated", "static cache"}
DECODER |= {"beyond the window", "packed"}
ENCODER = {"plain", "left padding", "right padding"}
#: The calls that must be right, and not merely refused.
MUST_RUN = {
    **dict.fromkeys(("gemma3_text", "gemma4_text", "gpt2", "llama", "mistral", "qwen3_moe"), DECODER),
    **dict.fromkeys(("deepseek_v3", "gemma2", "gpt_oss"), DECODER),
    **dict.fromkeys(("bert", "layoutlm", "modernbert", "wav2vec2"), ENCODER),
    **dict.fromkeys(("bart", "speech_to_text"), ENCODER | {"generated"}),
    **dict.fromkeys(("llava", "qwen2_vl"), DECODER | {"image"}),
    **dict.fromkeys(
        ("clip", "markuplm", "patchtsmixer", "time_series_transformer", "vit"), frozenset({"plain"})
    ),
    # Its images' coordinates start from 0 again, which is not packing.
    "hunyuan_vl": {"plain", "image"},
    "whisper": {"plain", "generated"},
}
# In transformers 5.17, Falcon still has attention of its own.
MUST_RUN["falcon"] = DECODER if hasattr(modeling_falcon, "ALL_ATTENTION_FUNCTIONS") else set()
OTHERS = ["bigbird_pegasus", "bloom", "deepseek_v32", "mpnet", "splinter", "t5", "xglm"]


def chosen_types():
    chosen = os.environ.get("FULLWARP_MODEL_TYPES")
    if chosen == "all":
        return tiny_models.model_types()
    return chosen.split(",") if chosen else [*MUST_RUN, *OTHERS]


@pytest.fixture(scope="module", autouse=True)
def _registered():
    with registered_on_one_thread():
        yield


@pytest.mark.parametrize("model_type", chosen_types())
def test_a_model_is_right_or_refused(model_type):
    built = tiny_models.build(model_type)
    if built is None:
        assert model_type not in (*MUST_RUN, *OTHERS)
        pytest.skip("no tiny model of this type runs, even with eager attention")
    model_class, config, expected = built

    def outputs(implementation, calls):
        try:
            model = tiny_models.make(model_class, config, implementation)
        except NotImplementedError as refusal:
            return dict.fromkeys(calls, refusal)
        return tiny_models.run_all(model, calls)

    must_run = set(MUST_RUN.get(model_type, ()))
    if mask_ignores_positions(type(config.get_text_config())):
        # Eager attention joins the sequences. test_transformers_packing.py runs each one alone.
        expected.pop("packed", None)
        must_run.discard("packed")
    ours = outputs("fullwarp", expected)
    verdicts = {call: tiny_models.judge(ours[call], expected[call]) for call in expected}
    wrong = [call for call, verdict in verdicts.items() if verdict not in ("right", "refused")]
    if wrong and model_class._supports_sdpa:
        # transformers' own two can differ, as where CLIP pools a padded position. Either is right then.
        for call, theirs in outputs("sdpa", wrong).items():
            if not isinstance(theirs, Exception):
                verdicts[call] = tiny_models.judge(ours[call], theirs)
    assert {call: verdict for call, verdict in verdicts.items() if verdict not in ("right", "refused")} == {}
    assert {call for call, verdict in verdicts.items() if verdict == "right"} >= must_run


def test_gemma_4_is_right_under_a_config_with_a_type_of_its_own():
    model_class, config, expected = tiny_models.build("gemma4_text", ["last logits"])
    config.__class__ = type("OwnConfig", (type(config),), {"model_type": "own"})
    ours = tiny_models.run_all(tiny_models.make(model_class, config, "fullwarp"), expected)
    assert tiny_models.judge(ours["last logits"], expected["last logits"]) == "right"
