"""The cases of the onnx package's suite that fail, as patterns of their names, each with its cause."""

_NARROW = "(FLOAT8|FLOAT4|INT4|INT2|e8m0)"

KNOWN_FAILURES = {
    r"node/(string_|strnormalizer|regex_|tfidf|equal_string).*|simple/strnorm.*": "strings",
    r"node/image_decoder.*": "image decoding",
    r"node/ai_onnx_ml.*": "ai.onnx.ml",
    r"node/(adagrad|adam|(nesterov_)?momentum).*|simple/gradient.*": "training",
    rf"node/cast(like)?_.*{_NARROW}.*": "no Cast of the narrow types",
    r"node/bitcast.*": "no BitCast",
    r"node/(de)?quantizelinear.*|node/dynamicquantizelinear.*": "no quantisation",
    r"node/(matmulinteger|convinteger|qlinear).*": "no integer matmul or convolution",
    r"(?!.*_expanded)node/(attention|flexattention|linear_attention|rotary).*": "no attention operators",
    r"node/(basic_)?(conv|deform_conv|causal_conv|col2im).*": "no convolution",
    r"pytorch-converted/Conv.*|pytorch-operator/operator_conv.*": "no convolution",
    r"node/(averagepool|maxpool|lppool|maxunpool|global|roialign).*": "no pooling",
    r"pytorch-converted/(Avg|Max)Pool.*|pytorch-operator/operator_maxpool": "no pooling",
    r"(?!.*_expanded)node/(resize|upsample|gridsample|affine_grid).*": "no resampling",
    r"node/(scatter|tensorscatter|cumsum|cumprod|top_k|unique).*": "no scatter, scan or sort",
    r"node/(compress|nonzero|nonmaxsuppression).*": "no scatter, scan or sort",
    r"node/(gru|lstm|rnn|simple_rnn).*": "no recurrent operators",
    r"(?!.*_expanded)node/(dft|stft|melweight|(blackman|hamming|hann)window).*": "no signal operators",
    r"node/(bernoulli|dropout|training_dropout).*": "no random operators",
    r"node/sce.*|(?!.*_expanded)node/nllloss.*": "no losses",
    r"node/(det|einsum).*": "no Det or Einsum",
}
