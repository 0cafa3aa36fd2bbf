"""The cases of the onnx package's suite that fail, as patterns of their names, with the causes."""

KNOWN_FAILURES = {
    r"node/(string_|strnormalizer|regex_|tfidf|equal_string).*|simple/strnorm.*": "strings",
    r"node/image_decoder.*": "image decoding",
    r"node/ai_onnx_ml.*": "ai.onnx.ml",
    r"node/(adagrad|adam|(nesterov_)?momentum).*|simple/gradient.*": "training",
    r"node/bernoulli.*|node/training_dropout(_default)?(_mask)?": "expects NumPy's random numbers",
    r"node/maxunpool_export_with_output_shape": "the standard has since corrected its indices",
    r"node/dft_inverse(_opset19)?": "expects NumPy's rounding error of 2e-7 where the result is 0",
}
