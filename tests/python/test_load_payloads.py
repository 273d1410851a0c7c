"""What reaches the server, read back by NumPy and Pillow."""

import base64
import json

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

ONCE = ("--concurrency", 1, "--requests", 1)


def tf_model(**inputs):
    described = {
        name: {"dtype": dtype, "tensor_shape": {"dim": [{"size": str(size)} for size in shape]}}
        for name, (dtype, shape) in inputs.items()
    }
    signatures = {"signature_def": {"serving_default": {"inputs": described}}}
    return {"/v1/models/m/metadata": {"metadata": {"signature_def": signatures}}}


@pytest.fixture
def sent_to_tf(load, serve):
    def sent_to_tf(pages, *flags):
        server = serve(pages=pages)
        load(server.url + "/v1/models/m:predict", "--api", "tfserving", *ONCE, *flags)
        assert server.requests[0].path == "/v1/models/m:predict"
        return server.requests[0].json

    return sent_to_tf


@pytest.fixture
def picture(tmp_path):
    y, x = np.mgrid[:40, :80]
    pixels = np.stack([3 * x, 6 * y, 255 - 2 * x], -1).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    Image.fromarray(pixels).save(tmp_path / "a.jpg", quality=98, subsampling=0)
    return pixels


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_an_image_is_resized_to_the_models_shape(sent_to_tf, picture, name):
    sent = sent_to_tf(tf_model(x=("DT_FLOAT", [-1, 16, 24, 3])), "--input", name)["instances"]
    expected = np.asarray(Image.fromarray(picture).resize((24, 16), Image.BILINEAR))
    np.testing.assert_allclose(sent, expected[None] / 255, atol=4 / 255)


def test_layout_order_and_normalisation(sent_to_tf, picture):
    model = tf_model(x=("DT_FLOAT", [-1, 3, -1, -1]))
    sent = sent_to_tf(model, "--input", "a.png", "--normalize", "imagenet", "--bgr", "--batch", 2)[
        "instances"
    ]
    expected = ((picture / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[::-1]
    np.testing.assert_array_equal(np.float32(sent), np.float32([expected, expected]))


def test_a_letterbox_keeps_the_proportions(sent_to_tf, picture):
    flags = ("--input", "a.png", "--input-size", "80x60", "--input-dtype", "uint8", "--fit", "letterbox")
    sent = sent_to_tf({}, *flags)["instances"]
    np.testing.assert_array_equal(sent[0], np.pad(picture, ((10, 10), (0, 0), (0, 0)), constant_values=114))


@pytest.mark.usefixtures("picture")
def test_a_model_that_takes_bytes_gets_the_file(sent_to_tf, tmp_path):
    (sent,) = sent_to_tf(tf_model(x=("DT_STRING", [-1])), "--input", "a.jpg")["instances"]
    assert base64.b64decode(sent["b64"]) == (tmp_path / "a.jpg").read_bytes()


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8", "i1", ">i2", "<u4", "<i8", "?"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_of_any_order(sent_to_tf, tmp_path, dtype, order):
    array = (np.random.default_rng(0).random((2, 3, 4)) * 100).astype(dtype, order=order)
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(np.array(sent_to_tf({}, "--input", "a.npy")["instances"], dtype), array)


@pytest.mark.parametrize(("saved", "wanted"), [("uint64", "DT_INT64"), ("int64", "DT_UINT64")])
def test_a_large_id_is_converted_without_rounding(sent_to_tf, tmp_path, saved, wanted):
    ids = [0, 2**53 + 1, 2**63 - 1]
    np.save(tmp_path / "a.npy", np.array(ids, saved))
    assert sent_to_tf(tf_model(ids=(wanted, [-1])), "--input", "a.npy")["instances"] == ids


def test_safetensors_feed_inputs_by_name_and_the_rest_are_random(sent_to_tf, tmp_path):
    save_file({"ids": np.array([2**62 + 1, 5]), "scale": np.array([0.5])}, tmp_path / "a.safetensors")
    model = tf_model(ids=("DT_INT64", [-1, 2]), scale=("DT_FLOAT", [1]), mask=("DT_BOOL", [-1, 3]))
    sent = sent_to_tf(model, "--input", "a.safetensors")["inputs"]
    assert (sent["ids"], sent["scale"], np.shape(sent["mask"])) == ([[2**62 + 1, 5]], [0.5], (1, 3))


@pytest.mark.usefixtures("picture")
@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ((), "Give --input-shape"),
        (("--input", "a.png", "--input-name", "y"), 'has no input "y"; it has "x"'),
        (("--input", "a.png", "--memory-budget", "1KB"), "--memory-budget"),
        (("--input", "cut.png"), "cut.png: the image is damaged"),
        (("--input", "half.npy"), "uint8 cannot hold the value 0.5"),
        (("--input", "flat.npy"), "it gives the shape [4]"),
        (("--input", "cut.npy"), "bytes of data are not"),
        (("--signature", "other"), "it has serving_default"),
    ],
)
def test_a_payload_that_cannot_be_right_is_refused(load, serve, tmp_path, flags, complaint):
    np.save(tmp_path / "half.npy", np.full((1, 1, 1, 3), 0.5))
    np.save(tmp_path / "flat.npy", np.zeros(4))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "half.npy").read_bytes()[:-1])
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:70])
    server = serve(pages=tf_model(x=("DT_UINT8", [-1, -1, -1, 3])))
    assert complaint in load(server.url, "--api", "tfserving", "--model", "m", *ONCE, *flags, status=2).err


def test_a_folder_is_sent_in_turn_as_far_as_the_budget_goes(load, serve, tmp_path):
    (tmp_path / "bodies").mkdir()
    for letter in "abcd":
        (tmp_path / "bodies" / letter).write_text(letter * 100_000)
    server = serve()
    done = load(
        server.url, "--body", "bodies", "--memory-budget", "350kB", "--concurrency", 1, "--requests", 5
    )
    assert b"".join(request.body[:1] for request in server.requests) == b"abcab"
    assert "only the first 3 of 4 payloads" in done.summary["warnings"][0]


def test_kserve_is_sent_binary_where_the_server_offers_it(load, serve):
    inputs = [{"name": "x", "datatype": "FP16", "shape": [-1, 5]}]
    server = serve(pages={"/v2": {"extensions": ["binary_tensor_data"]}, "/v2/models/m": {"inputs": inputs}})
    load(server.url, "--api", "kserve", "--model", "m", *ONCE)
    (request,) = server.requests
    length = int(request.headers["inference-header-content-length"])
    assert json.loads(request.body[:length])["inputs"][0]["parameters"] == {"binary_data_size": 10}
    assert len(request.body) == length + 10
