import functools
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxfuse
from support.models import assert_close, graph, noise, parse

X = {"x": noise((2, 300))}
W = noise((300, 40), seed=1)


def save_with_external_data(folder, location="weights.bin"):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(
        graph("y = MatMul(x, w)", X, w=W), path, save_as_external_data=True, location="weights.bin"
    )
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def assert_runs(session):
    assert_close(session.run(None, X)[0], X["x"] @ W, atol=1e-4)


def test_a_path_bytes_and_a_proto_are_alike(tmp_path):
    model = graph("y = MatMul(x, w)", X, w=W)
    path = tmp_path / "modèle à moi.onnx"
    onnx.save(model, path)
    for source in (model, model.SerializeToString(), path, str(path)):
        assert_runs(pickle.loads(pickle.dumps(onnxfuse.Session(source))))


def test_external_data(device, tmp_path):
    assert_runs(device.session(save_with_external_data(tmp_path)))


def test_the_links_of_a_hugging_face_cache(tmp_path):
    save_with_external_data(tmp_path / "blobs")
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in [("model.onnx", "1f"), ("weights.bin", "2e")]:
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert_runs(onnxfuse.Session(snapshot / "model.onnx"))


@pytest.mark.parametrize("location", ["../secret.bin", "{folder}/secret.bin", "link.bin"])
def test_no_file_outside_the_folder_is_read(tmp_path, location):
    (tmp_path / "secret.bin").write_bytes(W.tobytes())
    path = save_with_external_data(tmp_path / "model", location.format(folder=tmp_path))
    (path.parent / "link.bin").symlink_to(tmp_path / "secret.bin")
    with pytest.raises(onnxfuse.ModelError, match="outside the model's folder"):
        onnxfuse.Session(path)


def test_a_missing_or_short_data_file(tmp_path):
    path = save_with_external_data(tmp_path)
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(onnxfuse.ModelError, match="truncated"):
        onnxfuse.Session(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(onnxfuse.ModelError, match="keep that file beside the model"):
        onnxfuse.Session(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"PK\x03\x04rest", "zip archive"),
        (graph("y = MatMul(x, w)", X, w=W).SerializeToString()[:-500], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(onnxfuse.ModelError, match=cause):
        onnxfuse.Session(tmp_path / "model.onnx")


FUNCTION = '<domain: "local", opset_import: ["" : 23, "local" : 1]>'


def test_local_functions(device):
    model = parse(f"""
        g (float[2,300] x) => (y) {{ a = local.Twice<slope=0.5>(x) y = local.Leak(a) }}
        {FUNCTION} Leak <slope: float = 0.25> (p) => (q) {{
            q = LeakyRelu<alpha: float = @slope>(p)
        }}
        {FUNCTION} Twice <slope> (p) => (q) {{
            a = local.Leak<slope: float = @slope>(p)
            q = local.Leak<slope: float = @slope>(a)
        }}""")
    assert_close(device.run(model, X)[0], np.where(X["x"] < 0, X["x"] / 16, X["x"]), ulps=0)


def test_a_recursive_function_is_refused():
    text = f"g (float x) => (y) {{ y = local.F(x) }} {FUNCTION} F (p) => (q) {{ q = local.F(p) }}"
    with pytest.raises(onnxfuse.ModelError, match="calls itself"):
        onnxfuse.Session(parse(text))


def test_nodes_out_of_order():
    (y,) = onnxfuse.Session(graph("y = Neg(a) a = Abs(x)", X)).run(None, X)
    assert_close(y, -abs(X["x"]), ulps=0)


def test_an_old_ir_version():
    model = graph("y = MatMul(x, w)", X | {"w": W}, opset=7, w=W)
    model.ir_version = 3
    assert_runs(onnxfuse.Session(model))


def test_an_initializer_that_is_an_input_is_only_a_default(device):
    session = device.session(graph("y = MatMul(x, w)", X | {"w": W}, w=W))
    assert [info.name for info in session.get_overridable_initializers()] == ["w"]
    assert_runs(session)
    assert_close(session.run(None, X | {"w": 2 * W})[0], 2 * X["x"] @ W, atol=1e-4)
    assert_runs(session)


def test_a_packed_weight_can_still_be_used_whole():
    session = onnxfuse.Session(graph("y = MatMul(x, w) z = Identity(w)", X, "y, z", w=W), "cpu")
    session.run(["y"], X)
    assert_close(session.run(["z"], X)[0], W, ulps=0)


def test_inputs_and_outputs_are_described_as_by_onnx_runtime():
    session = onnxfuse.Session(parse("g (float[n,?,3] x) => (int64[3] y) { y = Shape(x) }"))
    described = [(v.name, v.type, v.shape) for v in session.get_inputs() + session.get_outputs()]
    assert described == [("x", "tensor(float)", ["n", None, 3]), ("y", "tensor(int64)", [3])]


def test_a_pickle_of_format_1_opens():
    """That format is a call of the class with the session's arguments."""
    model = graph("y = MatMul(x, w)", X, w=W).SerializeToString()
    reopen = functools.partial(onnxfuse.Session, model, "cpu", None, tf32=False, precision=None)
    stored = pickle.dumps(reopen, 2)[:-1] + pickle.EMPTY_TUPLE + pickle.REDUCE + pickle.STOP
    assert_runs(pickle.loads(stored))


def test_a_pickle_holds_every_weight_after_they_were_packed(device):
    body = """a = MatMul(x, w)  c = Constant<value=float[40] {CONSTANT}>()  b = Add(a, c)
        d = DequantizeLinear(nibbles, one)  y = Mul(b, d)""".replace(
        "CONSTANT", ", ".join(["0.5"] * 40)
    )
    nibbles = (np.arange(40) % 15 - 7).astype(ml_dtypes.int4)
    session = device.session(graph(body, X, w=W, nibbles=nibbles, one=np.float32(1)))
    (y,) = session.run(None, X)
    assert_close(y, (X["x"] @ W + 0.5) * nibbles.astype("f4"), atol=1e-3)
    for _ in range(2):
        assert_close(pickle.loads(pickle.dumps(session)).run(None, X)[0], y, ulps=0)


def test_a_length_of_zero_is_left_to_the_shape(tmp_path):
    path = save_with_external_data(tmp_path)
    model = onnx.load(path, load_external_data=False)
    (length,) = [
        entry for entry in model.graph.initializer[0].external_data if entry.key == "length"
    ]
    length.value = "0"
    path.write_bytes(model.SerializeToString())
    assert_runs(onnxfuse.Session(path))


def test_a_git_lfs_pointer_in_place_of_external_data(tmp_path):
    path = save_with_external_data(tmp_path)
    (tmp_path / "weights.bin").write_text(
        "version https://git-lfs.github.com/spec/v1\nsize 48000\n"
    )
    with pytest.raises(onnxfuse.ModelError, match=r'"weights\.bin": it is a Git LFS pointer'):
        onnxfuse.Session(path)


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("form", ["textproto", "json", "onnxtxt"])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"# A model.\r\n\r\n"])
def test_a_model_in_text_is_called_so(tmp_path, form, start):
    path = tmp_path / "model.onnx"
    onnx.save(graph("y = Neg(x)", X), path, form)
    path.write_bytes(start + path.read_bytes())
    with pytest.raises(onnxfuse.ModelError, match="text formats; make it binary"):
        onnxfuse.Session(path)


def test_a_file_that_lost_its_end_is_never_run():
    model = graph("y = Softmax(x)", X)
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for size in range(len(whole)):
        with pytest.raises(onnxfuse.ModelError):
            onnxfuse.Session(whole[:size])


def test_only_the_oldest_files_imply_their_opset():
    model = graph("y = Identity(x)", X)
    del model.opset_import[:]
    with pytest.raises(onnxfuse.ModelError, match="imports no opset"):
        onnxfuse.Session(model)
    model.ir_version = 2
    assert_close(onnxfuse.Session(model).run(None, X)[0], X["x"], ulps=0)
