"""Single operators, with the attributes and sizes that real models give them."""

from typing import Any

import numpy as np

from benchmarks.cpu_engines import Feeds

# For each: a node, its inputs and its constants.
Cases = dict[str, tuple[str, Feeds, Feeds]]

RNG = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1) -> Any:
    return RNG.standard_normal(shape, np.float32) * np.float32(scale)


def whole(high: int, *shape: int, dtype: str = "int64") -> Any:
    return RNG.integers(0, high, shape).astype(dtype)


def boxes(count: int) -> Any:
    corners = RNG.random((count, 2), np.float32) * 600
    return np.hstack([corners, corners + 20 + RNG.random((count, 2), np.float32) * 100])


def families() -> Cases:
    image, features = {"x": normal(1, 3, 1080, 1920)}, {"x": normal(1, 64, 112, 112)}
    rows, step = {"x": normal(128, 768)}, {"scale": np.float32(0.02)}
    heads = {name: normal(1, 12, 512, 64) for name in "qkv"}
    four_bits = {
        "w": whole(256, 2048, 64, 16, dtype="uint8"),
        "scales": normal(2048, 64, scale=0.01),
    }
    n_bits = "y = com.microsoft.MatMulNBits<K=2048, N=2048, bits=4, block_size=32>(x, w, scales)"
    return {
        "TopK, 50 of 150,000": ("y, i = TopK(x, k)", {"x": normal(1, 150_000)}, {"k": [50]}),
        "TopK, a whole sort of 10^6": ("y, i = TopK(x, k)", {"x": normal(10**6)}, {"k": [10**6]}),
        "CumSum of 10^7": ("y = CumSum(x, axis)", {"x": normal(10**7) + 1}, {"axis": 0}),
        "Unique of 10^6": ("y = Unique(x)", {"x": whole(10**4, 10**6)}, {}),
        "NonZero of 10^7": ("y = NonZero(x)", {"x": whole(10, 4000, 2500) == 0}, {}),
        "ScatterElements, 10^6 sums": (
            'y = ScatterElements<reduction="add">(x, i, u)',
            {"x": normal(10**5), "i": whole(10**5, 10**6), "u": normal(10**6)},
            {},
        ),
        "GatherElements of 10^6": (
            "y = GatherElements<axis=1>(x, i)",
            {"x": normal(1000, 1000), "i": whole(1000, 1000, 1000)},
            {},
        ),
        "Pad, 1080p, reflected": ('y = Pad<mode="reflect">(x, p)', image, {"p": [0, 0, 3, 3] * 2}),
        "Resize, 1080p to 720p, linear": (
            'y = Resize<mode="linear">(x, , , s)',
            image,
            {"s": [1, 3, 720, 1280]},
        ),
        "Resize, 1080p to 4K, nearest": ("y = Resize(x, , , s)", image, {"s": [1, 3, 2160, 3840]}),
        "GridSample, 64 x 112 x 112": (
            "y = GridSample(x, grid)",
            features | {"grid": normal(1, 112, 112, 2, scale=0.5)},
            {},
        ),
        "RoiAlign, 300 regions": (
            "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2, spatial_scale=0.125>"
            "(x, r, i)",
            features | {"r": boxes(300), "i": whole(1, 300)},
            {},
        ),
        "MaxPool, 64 x 112 x 112": (
            "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
            features,
            {},
        ),
        "ConvTranspose, 64 x 112 x 112": (
            "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)",
            features,
            {"w": normal(64, 32, 4, 4, scale=0.1)},
        ),
        "NonMaxSuppression of 10,000": (
            "y = NonMaxSuppression(b, s, most, overlap)",
            {"b": boxes(10_000)[None], "s": normal(1, 1, 10_000)},
            {"most": [10_000], "overlap": np.float32([0.5])},
        ),
        "LSTM, 500 steps of 256": (
            "y = LSTM<hidden_size=256>(x, w, r)",
            {"x": normal(500, 1, 128)},
            {"w": normal(1, 1024, 128, scale=0.05), "r": normal(1, 1024, 256, scale=0.05)},
        ),
        "STFT, 30 s in frames of 400": (
            "y = STFT(x, hop, window)",
            {"x": normal(1, 480_000, 1)},
            {"hop": 160, "window": np.hanning(400).astype(np.float32)},
        ),
        "DFT of 2^20": ("y = DFT(x)", {"x": normal(1, 1 << 20, 2)}, {}),
        "Einsum, 12 x 512 x 512 x 64": (
            'y = Einsum<equation="bhsd,bhtd->bhst">(q, k)',
            {"q": heads["q"], "k": heads["k"]},
            {},
        ),
        "Attention, 12 x 512 x 64": ("y = Attention<is_causal=1>(q, k, v)", heads, {}),
        "Det, 1,000 of 16 x 16": ("y = Det(x)", {"x": normal(1000, 16, 16, scale=0.4)}, {}),
        "InstanceNormalization": (
            "y = InstanceNormalization(x, w, w)",
            features,
            {"w": normal(64)},
        ),
        "SoftmaxCrossEntropyLoss": (
            "y = SoftmaxCrossEntropyLoss(x, i)",
            {"x": normal(128, 32_000), "i": whole(32_000, 128)},
            {},
        ),
        "QuantizeLinear, 1080p": ("y = QuantizeLinear(x, scale)", image, step),
        "MatMulInteger, 128 x 768 x 3072": (
            "y = MatMulInteger(x, w)",
            {"x": whole(256, *rows["x"].shape, dtype="uint8")},
            {"w": whole(64, 768, 3072, dtype="int8")},
        ),
        "MatMulNBits, 1 x 2048 x 2048": (n_bits, {"x": normal(1, 2048)}, four_bits),
        "MatMulNBits, 128 x 2048 x 2048": (n_bits, {"x": normal(128, 2048)}, four_bits),
    }


def detection() -> Cases:
    suppress = "y = NonMaxSuppression(b, s, most, overlap, floor)"
    limits = {"most": [300], "overlap": np.float32([0.5]), "floor": np.float32([0.25])}
    crowded = normal(1, 80, 8400) * 0.05
    crowded[0, 0] = normal(8400) * 0.15
    crowded[0, 1:9, :40] += 0.3
    pyramid = {"x": normal(1, 256, 100, 100), "r": boxes(300), "i": whole(1, 300)}
    pyramid["r"][0] = 0, 0, 790, 790
    return {
        "NonMaxSuppression, 80 classes of 8,400": (
            suppress,
            {"b": boxes(8400)[None], "s": crowded},
            limits,
        ),
        "NonMaxSuppression of 200": (
            suppress,
            {"b": boxes(200)[None], "s": normal(1, 1, 200)},
            limits,
        ),
        "RoiAlign, adaptive": (
            "y = RoiAlign<output_height=7, output_width=7, spatial_scale=0.125>(x, r, i)",
            pyramid,
            {},
        ),
        "MaxPool, 13 x 13": (
            "y = MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x)",
            {"x": normal(1, 512, 20, 20)},
            {},
        ),
        "MaxPool, 5 x 5": (
            "y = MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>(x)",
            {"x": normal(1, 256, 20, 20)},
            {},
        ),
        "TopK, 300 of 24,000": ("y, i = TopK(x, k)", {"x": normal(1, 24_000)}, {"k": [300]}),
        "NonZero, 1 in 1,000": ("y = NonZero(x)", {"x": whole(1000, 1000, 1000) == 0}, {}),
        "Compress, half of 10^6": (
            "y = Compress(x, c)",
            {"x": normal(10**6), "c": whole(2, 10**6) == 0},
            {},
        ),
        "Concat of 4 columns": (
            "y = Concat<axis=1>(a, b, c, d)",
            {name: normal(100_000, 1) for name in "abcd"},
            {},
        ),
        "Concat of 4, 1 and 80 columns": (
            "y = Concat<axis=1>(a, b, c)",
            {"a": normal(25_200, 4), "b": normal(25_200, 1), "c": normal(25_200, 80)},
            {},
        ),
        "Tile, 100 x 4 by 100 x 20": ("y = Tile(x, n)", {"x": normal(100, 4)}, {"n": [100, 20]}),
        "Tile, 8 x 77 x 768 by 4": ("y = Tile(x, n)", {"x": normal(8, 77, 768)}, {"n": [4, 1, 1]}),
        "Tile, 200 x 200 by 3 x 3": ("y = Tile(x, n)", {"x": normal(200, 200)}, {"n": [3, 3]}),
    }


def images() -> Cases:
    features = {"x": normal(1, 32, 64, 64)}
    return {
        "ConvTranspose, dilated by 8": (
            "y = ConvTranspose<dilations=[8,8]>(x, w)",
            features,
            {"w": normal(32, 32, 3, 3)},
        ),
        "ConvTranspose, a vocoder's": (
            "y = ConvTranspose<strides=[8], pads=[4,4]>(x, w)",
            {"x": normal(1, 256, 400)},
            {"w": normal(256, 128, 16)},
        ),
        "Conv, depthwise with a multiplier": (
            "y = Conv<group=32, pads=[1,1,1,1]>(x, w)",
            features,
            {"w": normal(128, 1, 3, 3)},
        ),
        "Conv, 16 to 8 channels": (
            "y = Conv<pads=[1,1,1,1]>(x, w)",
            {"x": normal(1, 16, 240, 320)},
            {"w": normal(8, 16, 3, 3)},
        ),
        "Conv, 96 to 24 channels": (
            "y = Conv<pads=[1,1,1,1]>(x, w)",
            {"x": normal(1, 96, 120, 160)},
            {"w": normal(24, 96, 3, 3)},
        ),
        "Col2Im, patches of 32": (
            "y = Col2Im<strides=[32,32]>(x, image, block)",
            {"x": normal(1, 3 * 32 * 32, 256)},
            {"image": [512, 512], "block": [32, 32]},
        ),
        "Col2Im, 7 x 7 by 3": (
            "y = Col2Im<strides=[3,3], pads=[3,3,3,3]>(x, image, block)",
            {"x": normal(1, 40 * 49, 20 * 36)},
            {"image": [60, 108], "block": [7, 7]},
        ),
        "Col2Im, 1,024 samples by 256": (
            "y = Col2Im<strides=[1,256]>(x, image, block)",
            {"x": normal(1, 1024, 500)},
            {"image": [1, 499 * 256 + 1024], "block": [1, 1024]},
        ),
        "AveragePool, 3 x 3": (
            "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
            {"x": normal(1, 192, 35, 35)},
            {},
        ),
        "DepthToSpace, by 2": (
            'y = DepthToSpace<blocksize=2, mode="CRD">(x)',
            {"x": normal(1, 64, 128, 128)},
            {},
        ),
        "Transpose, to 3 channels last": (
            "y = Transpose<perm=[0,2,3,1]>(x)",
            {"x": normal(1, 3, 640, 640)},
            {},
        ),
        "Transpose, from 3 channels last": (
            "y = Transpose<perm=[0,3,1,2]>(x)",
            {"x": normal(1, 640, 640, 3)},
            {},
        ),
    }


def odds_and_ends() -> Cases:
    return {
        "Multinomial, 1,000 of 32,000": (
            "y = Multinomial<sample_size=1000>(x)",
            {"x": normal(4, 32_000)},
            {},
        ),
        "Unique, 10 among 10^5": ("y, i, j, n = Unique(x)", {"x": whole(10, 10**5)}, {}),
        "Det, 10^5 of 3 x 3": ("y = Det(x)", {"x": normal(10**5, 3, 3)}, {}),
        "Det of 200 x 200": ("y = Det(x)", {"x": normal(200, 200, scale=0.12)}, {}),
        "GRU, 100 steps of 8 x 128": (
            "y = GRU<hidden_size=128, linear_before_reset=1>(x, w, r)",
            {"x": normal(100, 8, 128)},
            {"w": normal(1, 384, 128, scale=0.05), "r": normal(1, 384, 128, scale=0.05)},
        ),
    }


def cases() -> Cases:
    return families() | detection() | images() | odds_and_ends()
