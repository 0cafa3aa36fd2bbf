"""The cases of the onnx package's suite that fail, as patterns of their names, with the causes."""

KNOWN_FAILURES = {
    r"node/(string_|strnormalizer|regex_|tfidf|equal_string).*|simple/strnorm.*": "strings",
    r"node/image_decoder.*": "image decoding",
    r"node/ai_onnx_ml.*": "ai.onnx.ml",
    r"node/(adagrad|adam|(nesterov_)?momentum).*|simple/gradient.*": "training",
    r"node/bernoulli.*|node/training_dropout(_default)?(_mask)?": "expects NumPy's random numbers",
    r"node/castlike_FLOAT(16)?_to_U?INT[24]_expanded": "expects 0 where Cast-25 wraps",
    r"node/averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "counts positions beyond the pads, which other cases and other engines do not"
    ),
    r"node/dft_inverse(_opset19)?": "expects NumPy's rounding error of 2e-7 where the result is 0",
}
