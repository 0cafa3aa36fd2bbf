"""Each pass of the compiler, as a few lines of IR before and after."""

# ruff: noqa: E501 - the IR is shown as it prints

import inspect
import re

import numpy as np
import pytest

import onnxfuse
from support.devices import HAS_NVRTC
from support.models import graph, i64, noise, parse


def assert_rewrites(name, model, feeds, before, after, target="cpu", **options):
    if target != "cpu" and not HAS_NVRTC:
        pytest.skip("no CUDA support")
    listings = onnxfuse.Session(model, "cpu", **options).explain_ir(feeds, target)
    position = [listing.after for listing in listings].index(name)
    for listing, expected in zip(listings[position - 1 :], [before, after], strict=False):
        assert re.sub(" +#.*", "", listing.text).strip() == inspect.cleandoc(expected)


def test_attention_is_matched():
    feeds = {"q": noise((1, 2, 2, 8)), "k": noise((1, 2, 8, 7)), "v": noise((1, 2, 7, 3))}
    model = graph("s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)", feeds)
    before = """
        %0 = input 0 : float32[1,2,2,8]
        %1 = input 1 : float32[1,2,8,7]
        %2 = matmul %0, %1 : float32[1,2,2,7]
        %3 = reduce Max %2 axes=[3] : float32[1,2,2,1]
        %4 = view %3 [0, i1, i2, 0] : float32[1,2,2,7]
        %5 = Sub %2, %4 : float32[1,2,2,7]
        %6 = Exp %5 : float32[1,2,2,7]
        %7 = reduce Sum %6 axes=[3] : float32[1,2,2,1]
        %8 = literal {1, 1, 1, 1} : float32[1,2,2,1]
        %9 = Div %8, %7 : float32[1,2,2,1]
        %10 = view %9 [0, i1, i2, 0] : float32[1,2,2,7]
        %11 = Mul %6, %10 : float32[1,2,2,7]
        %12 = input 2 : float32[1,2,7,3]
        %13 = matmul %11, %12 : float32[1,2,2,3]
        return %13"""
    after = """
        %0 = input 0 : float32[1,2,2,8]
        %1 = input 1 : float32[1,2,8,7]
        %2 = input 2 : float32[1,2,7,3]
        %3 = view %1 [0, i1, i3, i2] : float32[1,2,7,8]
        %4 = attention %0, %3, %2 scale=1 heads_first : float32[1,2,2,3]
        return %4"""
    assert_rewrites("match_attention", model, feeds, before, after)


def test_what_goes_by_key_alone_is_stored_outside_the_scores():
    feeds = {"q": noise((1, 1, 70, 8)), "m": noise((1, 1, 1, 70), "int64")}
    model = parse("""g (float[1,1,s,8] q, int64[1,1,1,s] m) => (y) {
        b = Cast<to=9>(m) y = Attention(q, q, q, b) }""")
    before = """
        %0 = input 0 : int64[1,1,1,s0]
        %1 = Cast %0 : bool[1,1,1,s0]
        %2 = input 1 : float32[1,1,s0,8]
        %3 = view %1 [0, 0, 0, i3] : bool[1,1,s0,s0]
        %4 = literal {-inf} : float32[]
        %5 = view %4 [] : float32[1,1,s0,s0]
        %6 = products : float32[1,1,s0,s0]
        %7 = Select %3, %6, %5 : float32[1,1,s0,s0]
        %8 = attention %2, %2, %2, %7 scale=0.353553 zeroes_hidden_rows heads_first with=scores : float32[1,1,s0,8]
        return %8"""
    after = """
        %0 = input 0 : int64[1,1,1,s0]
        %1 = Cast %0 : bool[1,1,1,s0]
        %2 = input 1 : float32[1,1,s0,8]
        %3 = literal {-inf} : float32[]
        %4 = view %3 [] : float32[1,1,s0,s0]
        %5 = products : float32[1,1,s0,s0]
        %6 = copy %1 : bool[1,1,1,s0]
        %7 = view %6 [0, 0, 0, i3] : bool[1,1,s0,s0]
        %8 = Select %7, %5, %4 : float32[1,1,s0,s0]
        %9 = attention %2, %2, %2, %8 scale=0.353553 zeroes_hidden_rows heads_first with=scores : float32[1,1,s0,8]
        return %9"""
    assert_rewrites("inline_scores", model, feeds, before, after)


def test_cells_are_marked_from_a_summary_of_the_mask():
    feeds = {"q": noise((1, 1, 128, 8)), "m": noise((1, 1, 1, 128), bool)}
    body = """kt = Transpose<perm=[0,1,3,2]>(q) s = MatMul(q, kt) z = Where(m, s, low)
        p = Softmax(z) y = MatMul(p, q)"""
    model = graph(body, feeds, low=np.float32(-np.inf))
    before = """
        %0 = input 0 : float32[1,1,128,8]
        %1 = input 1 : bool[1,1,1,128]
        %2 = literal {-inf} : float32[]
        %3 = view %1 [0, 0, 0, i3] : bool[1,1,128,128]
        %4 = view %2 [] : float32[1,1,128,128]
        %5 = products : float32[1,1,128,128]
        %6 = Select %3, %5, %4 : float32[1,1,128,128]
        %7 = attention %0, %0, %0, %6 scale=1 heads_first with=scores : float32[1,1,128,8]
        return %7"""
    after = """
        %0 = input 0 : float32[1,1,128,8]
        %1 = input 1 : bool[1,1,1,128]
        %2 = literal {-inf} : float32[]
        %3 = view %1 [0, 0, 0, i3] : bool[1,1,128,128]
        %4 = view %2 [] : float32[1,1,128,128]
        %5 = products : float32[1,1,128,128]
        %6 = Select %3, %5, %4 : float32[1,1,128,128]
        %7 = reshape %1 : bool[1,1,1,2,64]
        %8 = reduce Min %7 axes=[4] : bool[1,1,1,2,1]
        %9 = view %8 [0, 0, 0, i3, 0] : bool[1,1,1,2]
        %10 = reduce Max %7 axes=[4] : bool[1,1,1,2,1]
        %11 = view %10 [0, 0, 0, i3, 0] : bool[1,1,1,2]
        %12 = literal {0, 0} : float32[1,1,1,2]
        %13 = literal {-inf, -inf} : float32[1,1,1,2]
        %14 = Select %11, %12, %13 : float32[1,1,1,2]
        %15 = Select %9, %12, %14 : float32[1,1,1,2]
        %16 = Equal %15, %13 : bool[1,1,1,2]
        %17 = literal {1, 1} : int32[1,1,1,2]
        %18 = literal {3, 3} : int32[1,1,1,2]
        %19 = Select %9, %17, %18 : int32[1,1,1,2]
        %20 = literal {2, 2} : int32[1,1,1,2]
        %21 = Select %16, %20, %19 : int32[1,1,1,2]
        %22 = view %21 [0, 0, 0, i3] : int32[1,1,2,2]
        %23 = attention %0, %0, %0, %6, %22 scale=1 heads_first with=masked_scores,marks : float32[1,1,128,8]
        return %23"""
    assert_rewrites("mark_cells", model, feeds, before, after)


def test_precision_is_lowered():
    feeds = {"a": noise((4, 6)), "b": noise((6, 3))}
    model = graph("y = MatMul(a, b)", feeds)
    before = """
        %0 = input 0 : float32[4,6]
        %1 = input 1 : float32[6,3]
        %2 = matmul %0, %1 : float32[4,3]
        return %2"""
    after = """
        %0 = input 0 : float32[4,6]
        %1 = input 1 : float32[6,3]
        %2 = Cast %0 : float16[4,6]
        %3 = Cast %1 : float16[6,3]
        %4 = matmul %2, %3 : float16[4,3]
        %5 = Promote %4 : float32[4,3]
        return %5"""
    assert_rewrites("lower_precision", model, feeds, before, after, precision="float16")


def test_bytes_are_multiplied_as_floats_where_no_row_takes_them(monkeypatch):
    monkeypatch.setenv("ONNXFUSE_IMPLEMENTATIONS", "bytes_as_floats")
    feeds = {"a": noise((4, 8), "uint8"), "b": noise((8, 3), "int8")}
    model = graph("y = MatMulInteger(a, b)", feeds)
    before = """
        %0 = input 0 : uint8[4,8]
        %1 = input 1 : int8[8,3]
        %2 = matmul %0, %1 : int32[4,3]
        return %2"""
    after = """
        %0 = input 0 : uint8[4,8]
        %1 = input 1 : int8[8,3]
        %2 = Cast %1 : float32[8,3]
        %3 = Cast %0 : float32[4,8]
        %4 = matmul %3, %2 : float32[4,3]
        %5 = Cast %4 : int32[4,3]
        return %5"""
    assert_rewrites("choose_integer_products", model, feeds, before, after, "sm_90")


def test_transposes_sink_and_cancel():
    feeds = {"x": noise((4, 6))}
    model = graph("t = Transpose(x) e = Exp(t) y = Transpose(e)", feeds)
    before = """
        %0 = input 0 : float32[4,6]
        %1 = view %0 [i1, i0] : float32[6,4]
        %2 = Exp %1 : float32[6,4]
        %3 = view %2 [i1, i0] : float32[4,6]
        return %3"""
    after = """
        %0 = input 0 : float32[4,6]
        %1 = Exp %0 : float32[4,6]
        return %1"""
    assert_rewrites("sink_transposes", model, feeds, before, after)


def test_constants_are_folded():
    feeds = {"x": noise(100)}
    model = graph("e = Exp(w) y = Add(x, e)", feeds, w=noise(100))
    before = """
        %0 = input 0 : float32[100]
        %1 = constant : float32[100]
        %2 = Exp %1 : float32[100]
        %3 = Add %0, %2 : float32[100]
        return %3"""
    after = """
        %0 = input 0 : float32[100]
        %1 = constant : float32[100]
        %2 = Add %0, %1 : float32[100]
        return %2"""
    assert_rewrites("fold_constants", model, feeds, before, after)


def test_a_constant_that_would_grow_is_not_folded():
    feeds = {}
    model = graph("y = Cast<to=1>(w)", feeds, w=noise(100_000, "int8"))
    before = """
        %0 = constant : int8[100000]
        %1 = Cast %0 : float32[100000]
        return %1"""
    after = """
        %0 = constant : int8[100000]
        %1 = Cast %0 : float32[100000]
        return %1"""
    assert_rewrites("fold_constants", model, feeds, before, after)


def test_sibling_layers_are_merged_on_a_gpu():
    feeds = {"x": noise((4, 20))}
    model = graph(
        "a = MatMul(x, v) b = MatMul(x, w) y = Mul(a, b)",
        feeds,
        v=noise((20, 8)),
        w=noise((20, 8), seed=1),
    )
    before = """
        %0 = input 0 : float32[4,20]
        %1 = constant : float32[20,8]
        %2 = matmul %0, %1 : float32[4,8]
        %3 = constant : float32[20,8]
        %4 = matmul %0, %3 : float32[4,8]
        %5 = Mul %2, %4 : float32[4,8]
        return %5"""
    after = """
        %0 = input 0 : float32[4,20]
        %1 = constant : float32[16,20]
        %2 = view %1 [i1, i0] : float32[20,16]
        %3 = matmul %0, %2 : float32[4,16]
        %4 = view %3 [i0, i1] : float32[4,8]
        %5 = view %3 [i0, 8 + i1] : float32[4,8]
        %6 = Mul %4, %5 : float32[4,8]
        return %6"""
    assert_rewrites("merge_layers", model, feeds, before, after, "sm_90")


def test_a_row_may_turn_its_call_into_a_reduction():
    feeds = {"x": noise((1, 20))}
    model = graph("y = MatMul(x, w)", feeds, w=noise((20, 8)))
    before = """
        %0 = input 0 : float32[1,20]
        %1 = constant : float32[8,20]
        %2 = view %1 [i1, i0] : float32[20,8]
        %3 = matmul %0, %2 : float32[1,8]
        return %3"""
    after = """
        %0 = input 0 : float32[1,20]
        %1 = constant : float32[8,20]
        %2 = view %1 [i1, i2] : float32[1,8,20]
        %3 = view %0 [0, i2] : float32[1,8,20]
        %4 = Mul %3, %2 : float32[1,8,20]
        %5 = reduce Sum %4 axes=[2] : float32[1,8,1]
        %6 = view %5 [0, i1, 0] : float32[1,8]
        return %6"""
    assert_rewrites("choose_implementations", model, feeds, before, after, "sm_90")


def test_a_row_chooses_the_types_of_its_operands():
    feeds = {"x": noise((1, 20), "float16")}
    model = graph("y = MatMul(x, w)", feeds, w=noise((20, 8), "float16"))
    before = """
        %0 = input 0 : float16[1,20]
        %1 = constant : float16[20,8]
        %2 = matmul %0, %1 : float16[1,8]
        return %2"""
    after = """
        %0 = input 0 : float16[1,20]
        %1 = constant : float16[20,8]
        %2 = Promote %0 : float32[1,20]
        %3 = matmul<gemm> %2, %1 : float16[1,8]
        return %3"""
    assert_rewrites("choose_implementations", model, feeds, before, after)


def test_an_operand_that_a_row_cannot_read_is_copied():
    feeds = {"a": noise((6, 4)), "b": noise((6, 3))}
    model = graph("t = Transpose(a) y = MatMul(t, b)", feeds)
    before = """
        %0 = input 0 : float32[6,4]
        %1 = view %0 [i1, i0] : float32[4,6]
        %2 = input 1 : float32[6,3]
        %3 = matmul<gemm> %1, %2 : float32[4,3]
        return %3"""
    after = """
        %0 = input 0 : float32[6,4]
        %1 = view %0 [i1, i0] : float32[4,6]
        %2 = input 1 : float32[6,3]
        %3 = copy %1 : float32[4,6]
        %4 = matmul<gemm> %3, %2 : float32[4,3]
        return %4"""
    assert_rewrites("insert_copies", model, feeds, before, after)


def test_a_transposed_output_is_stored_in_its_order():
    feeds = {"x": noise((6, 4))}
    model = graph("y = Transpose(x)", feeds)
    before = """
        %0 = input 0 : float32[6,4]
        %1 = view %0 [i1, i0] : float32[4,6]
        return %1"""
    after = """
        %0 = input 0 : float32[6,4]
        %1 = copy %0 in_place order=[1,0] : float32[6,4]
        return %1"""
    assert_rewrites("insert_copies", model, feeds, before, after)


def test_a_maximum_between_equal_quantisations_is_taken_of_the_codes():
    feeds = {"x": np.zeros((1, 2), np.uint8)}
    body = "d = DequantizeLinear(x, s, z) m = ReduceMax(d, last) y = QuantizeLinear(m, s, z)"
    model = graph(body, feeds, s=np.float32(0.5), z=np.uint8(3), last=i64(1))
    before = """
        %0 = input 0 : uint8[1,2]
        %1 = Cast %0 : float32[1,2]
        %2 = literal {3, 3} : float32[1,2]
        %3 = Sub %1, %2 : float32[1,2]
        %4 = literal {0.5, 0.5} : float32[1,2]
        %5 = Mul %3, %4 : float32[1,2]
        %6 = reduce Max %5 axes=[1] : float32[1,1]
        %7 = literal {0.5} : float32[1,1]
        %8 = Div %6, %7 : float32[1,1]
        %9 = Round %8 : float32[1,1]
        %10 = literal {3} : float32[1,1]
        %11 = Add %9, %10 : float32[1,1]
        %12 = Cast %11 : uint8[1,1]
        return %12"""
    after = """
        %0 = input 0 : uint8[1,2]
        %1 = reduce Max %0 axes=[1] : uint8[1,1]
        return %1"""
    assert_rewrites("keep_bytes", model, feeds, before, after)


def test_a_reduction_fuses_with_its_consumer():
    feeds = {"x": noise((6, 4))}
    model = graph("m = ReduceMax(x, last) y = Sub(x, m)", feeds, dynamic=True, last=i64(1))
    before = """
        %0 = input 0 : float32[s0,s1]
        %1 = reduce Max %0 axes=[1] : float32[s0,1]
        %2 = view %1 [i0, 0] : float32[s0,s1]
        %3 = Sub %0, %2 : float32[s0,s1]
        return %3"""
    after = """
        b0 = output 0 : float32[s0,s1]
        b1 = input 0 : float32[s0,s1]
        kernel over i0 < s0, reduced i1 < s1
          v0 = load b1[s1*i0 + i1] : float32
          v1 = reduce Max v0 : float32
          v2 = Sub v0, v1 : float32
          store b0[s1*i0 + i1], v2"""
    assert_rewrites("plan", model, feeds, before, after)


def test_each_value_names_its_nodes():
    feeds = {"q": noise((1, 1, 5, 8)), "k": noise((1, 1, 8, 5))}
    model = graph("s = MatMul(q, k) p = Softmax(s) m = MatMul(p, q) y = Neg(m)", feeds)
    (listing,) = onnxfuse.Session(model, "cpu").explain_ir(feeds, after="match_attention")
    assert re.search(r"attention .*# s \(MatMul\), p \(Softmax\), m \(MatMul\)\n", listing.text)
    assert re.search(r"Neg .*# y \(Neg\)\n", listing.text)


def test_stages_and_the_bodies_of_loops_are_listed_apart():
    model = parse(
        """g (float[4] x, float[5,1,3] steps) => (y, z) { keep = IsNaN(x)
            kept = Compress(x, keep) y = Neg(kept) z = RNN<hidden_size=2>(steps, w, r) }""",
        initializers={"w": noise((1, 2, 3)), "r": noise((1, 2, 2))},
    )
    feeds = {"x": noise(4), "steps": noise((5, 1, 3))}
    listings = onnxfuse.Session(model, "cpu").explain_ir(feeds, after="plan")
    assert [(each.stage, each.loop_depth) for each in listings] == [(1, 0), (2, 1), (2, 0)]


def test_an_unknown_pass_is_refused_with_the_names():
    feeds = {"x": noise(1)}
    with pytest.raises(onnxfuse.InputError, match=r'no pass "fuse"; use one of trace, .*, plan'):
        onnxfuse.Session(graph("y = Abs(x)", feeds), "cpu").explain_ir(feeds, after="fuse")
