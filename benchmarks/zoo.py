"""Real model architectures with seeded random weights, and their ONNX export.

Every model is built from its configuration, so nothing is downloaded. The
libraries' default initialisations are replaced because they hide errors: zero
biases, unit norms, near-uniform attention and near-zero layer scales all let a
wrong kernel produce the right answer.

    python -m benchmarks.zoo minilm minilm.onnx [--legacy] [--half] [--layers 2]

Needs torch >= 2.10, torchvision, transformers 5.x and onnx. The dynamo exporter
also needs an onnxscript as recent as torch: 0.5.6 suits 2.10 but not 2.12.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
import torchvision
import transformers
from torch import Tensor, nn

SEED = 0
LEGACY_OPSET = 17  # The first with LayerNormalization, and a common choice.

Inputs = Callable[[int, int], dict[str, Tensor]]
Axes = dict[str, dict[int, str]]


@dataclass(frozen=True)
class Workload:
    """A model and the means to feed it.

    Attributes:
        module: In eval mode; takes positional tensors, returns a tuple of tensors.
        inputs: Maps (batch, length) to seeded inputs, in positional order. Image
            and audio models have a fixed input size and ignore the length.
        dynamic_axes: Input or output name -> axis -> symbolic name.
        output_names: One name per element of the module's result.
    """

    module: nn.Module
    inputs: Inputs
    dynamic_axes: Axes
    output_names: tuple[str, ...]


class Builder(Protocol):
    """Builds a workload; `layers` overrides the depth of a plain transformer."""

    def __call__(self, layers: int | None = None) -> Workload: ...


# Inputs


def _generator(batch: int, length: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(SEED + 100_003 * batch + length)


def _tokens(vocab_size: int, *, token_types: bool = False) -> Inputs:
    """Token batches whose first row is full and whose others are right-padded."""

    def make(batch: int, length: int) -> dict[str, Tensor]:
        rng = _generator(batch, length)
        lengths = torch.randint(1, max(length, 2), (batch, 1), generator=rng)
        lengths[0] = length
        positions = torch.arange(length)
        mask = (positions < lengths).long()
        ids = torch.randint(1, vocab_size, (batch, length), generator=rng)
        inputs = {"input_ids": ids * mask, "attention_mask": mask}
        if token_types:
            inputs["token_type_ids"] = (positions > lengths // 2).long() * mask
        return inputs

    return make


def _smooth_noise(batch: int, channels: int, height: int, width: int) -> Tensor:
    """Noise at several scales; white noise would average out under pooling."""
    rng = _generator(batch)
    total = torch.zeros(batch, channels, height, width)
    for size in ((1, 1), (4, 4), (16, 16), (height, width)):
        noise = torch.randn(batch, channels, *size, generator=rng)
        total += nn.functional.interpolate(noise, (height, width), mode="bilinear")
    return total / 2


def _images(batch: int, length: int) -> dict[str, Tensor]:
    return {"pixel_values": _smooth_noise(batch, 3, 224, 224)}


def _spectrograms(batch: int, length: int) -> dict[str, Tensor]:
    return {"input_features": _smooth_noise(batch, 1, 80, 3000).squeeze(1)}


# Weights


@torch.no_grad()
def _randomise(model: nn.Module) -> None:
    """Gives every bias, norm and layer scale a visible effect on the output."""
    for owner in model.modules():
        for name, parameter in owner.named_parameters(recurse=False):
            if name == "layer_scale":
                parameter.uniform_(0.1, 0.5)
            elif name == "relative_position_bias_table":
                parameter.normal_(0.0, 0.5)
            elif name == "bias":
                parameter.normal_(0.0, 0.05)
            elif parameter.ndim == 1:
                parameter.uniform_(0.8, 1.2)
            elif isinstance(owner, (nn.Linear, nn.Conv1d, nn.Conv2d)):
                parameter.normal_(0.0, parameter[0].numel() ** -0.5)
            elif isinstance(owner, transformers.pytorch_utils.Conv1D):
                parameter.normal_(0.0, parameter.shape[0] ** -0.5)
            elif parameter.requires_grad:  # Leaves Whisper's sinusoids as they are.
                parameter.normal_(0.0, 0.02)

    for owner in model.modules():
        if isinstance(owner, torchvision.models.resnet.Bottleneck):
            # Full-strength residual branches amplify rounding errors.
            owner.bn3.weight.mul_(0.25)
            if owner.downsample is not None:
                # When onnxscript 0.5.6 folds BatchNorm into two bias-free convolutions
                # of one input, it gives both the same bias. An explicit bias avoids
                # that, and the folded graph keeps its structure.
                conv = owner.downsample[0]
                conv.bias = nn.Parameter(0.05 * torch.randn(conv.out_channels))


@torch.no_grad()
def _calibrate_batch_norms(model: nn.Module) -> None:
    """Sets the running statistics to those of one batch of images."""
    norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d)]
    if not norms:
        return
    model.eval()
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    model(_images(8, 0)["pixel_values"])
    model.eval()


def _build(construct: Callable[[], nn.Module]) -> nn.Module:
    """Constructs a seeded model, leaving the caller's random state alone."""
    with torch.random.fork_rng(devices=[]):
        model = construct()
        # Seeded afterwards: how many numbers construction draws varies by version.
        torch.manual_seed(SEED)
        _randomise(model)
        _calibrate_batch_norms(model)
    return model.eval().requires_grad_(False)


# Adapters to positional tensors in, a tuple of tensors out


class _Adapter(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model


class _SentenceEmbedder(_Adapter):
    def forward(self, ids: Tensor, mask: Tensor, types: Tensor) -> tuple[Tensor]:
        hidden = self.model(ids, attention_mask=mask, token_type_ids=types)[0]
        weights = mask.unsqueeze(-1).expand(hidden.shape).to(hidden.dtype)
        mean = (hidden * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        return (nn.functional.normalize(mean, dim=1),)


class _PooledEncoder(_Adapter):
    def forward(self, ids: Tensor, mask: Tensor, types: Tensor) -> tuple[Tensor, Tensor]:
        result = self.model(ids, attention_mask=mask, token_type_ids=types)
        return result.last_hidden_state, result.pooler_output


class _TextModel(_Adapter):
    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor]:
        return (self.model(ids, attention_mask=mask)[0],)


class _SignalModel(_Adapter):
    def forward(self, signal: Tensor) -> tuple[Tensor]:
        result = self.model(signal)
        return (result if isinstance(result, Tensor) else result[0],)


_BATCH = {0: "batch"}
_SEQUENCE = {0: "batch", 1: "length"}


def _workload(
    construct: Callable[[], nn.Module], inputs: Inputs, input_axes: dict[int, str], outputs: Axes
) -> Workload:
    axes = dict.fromkeys(inputs(1, 1), input_axes) | outputs
    return Workload(_build(construct), inputs, axes, tuple(outputs))


def text_workload(construct: Callable[[], nn.Module], vocab_size: int) -> Workload:
    """Any model from padded tokens to a result for each."""
    return _workload(
        lambda: _TextModel(construct()), _tokens(vocab_size), _SEQUENCE, {"logits": _SEQUENCE}
    )


def signal_workload(
    construct: Callable[[], nn.Module], shape_of: Callable[[int], tuple[int, ...]], has_length: bool
) -> Workload:
    """Any model of one float tensor, whose rows have the shape that a length gives."""

    def make(batch: int, length: int) -> dict[str, Tensor]:
        return {"signal": torch.randn(batch, *shape_of(length), generator=_generator(batch))}

    axes = _SEQUENCE if has_length else _BATCH
    return _workload(lambda: _SignalModel(construct()), make, axes, {"hidden": _BATCH})


# Models


def minilm(layers: int | None = None) -> Workload:
    """all-MiniLM-L6-v2, with masked mean pooling and L2 normalisation."""
    config = transformers.BertConfig(
        hidden_size=384, intermediate_size=1536, num_hidden_layers=layers or 6
    )
    return _workload(
        lambda: _SentenceEmbedder(transformers.BertModel(config, add_pooling_layer=False)),
        _tokens(config.vocab_size, token_types=True),
        _SEQUENCE,
        {"sentence_embedding": _BATCH},
    )


def bert_base(layers: int | None = None) -> Workload:
    """bert-base-uncased, with its pooler."""
    config = transformers.BertConfig(num_hidden_layers=layers or 12)
    return _workload(
        lambda: _PooledEncoder(transformers.BertModel(config)),
        _tokens(config.vocab_size, token_types=True),
        _SEQUENCE,
        {"last_hidden_state": _SEQUENCE, "pooler_output": _BATCH},
    )


def gpt2(layers: int | None = None) -> Workload:
    """GPT-2 124M prefill: logits at every position, no key-value cache."""
    config = transformers.GPT2Config(n_layer=layers or 12, use_cache=False)
    return text_workload(lambda: transformers.GPT2LMHeadModel(config), config.vocab_size)


def llama(layers: int | None = None) -> Workload:
    """SmolLM2-135M prefill: logits at every position, no key-value cache."""
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=layers or 30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 100_000.0},
        tie_word_embeddings=True,
        use_cache=False,
    )
    return text_workload(lambda: transformers.LlamaForCausalLM(config), config.vocab_size)


def whisper_tiny(layers: int | None = None) -> Workload:
    """The encoder of whisper-tiny, on 30 seconds of audio."""
    config = transformers.WhisperConfig(encoder_layers=layers or 4)
    return _workload(
        lambda: _SignalModel(transformers.WhisperModel(config).get_encoder()),
        _spectrograms,
        _BATCH,
        {"last_hidden_state": _BATCH},
    )


def vit_base(layers: int | None = None) -> Workload:
    """vit-base-patch16-224, with an ImageNet head."""
    config = transformers.ViTConfig(num_hidden_layers=layers or 12, num_labels=1000)
    return _workload(
        lambda: _SignalModel(transformers.ViTForImageClassification(config)),
        _images,
        _BATCH,
        {"logits": _BATCH},
    )


def _torchvision(name: str) -> Builder:
    """An ImageNet classifier built in stages, to which `layers` does not apply."""

    def build(layers: int | None = None) -> Workload:
        return _workload(
            lambda: _SignalModel(torchvision.models.get_model(name, weights=None)),
            _images,
            _BATCH,
            {"logits": _BATCH},
        )

    return build


MODELS: dict[str, Builder] = {
    "minilm": minilm,
    "bert_base": bert_base,
    "gpt2": gpt2,
    "llama": llama,
    "vit_base": vit_base,
    "resnet18": _torchvision("resnet18"),
    "resnet50": _torchvision("resnet50"),
    "mobilenet_v3_large": _torchvision("mobilenet_v3_large"),
    "whisper_tiny": whisper_tiny,
}


# Export


def export(
    name: str,
    path: str | Path,
    dynamo: bool,
    half: bool = False,
    *,
    layers: int | None = None,
    opset: int | None = None,
) -> Workload:
    """Writes the named model to `path` and returns the workload that was exported.

    With `half`, the weights and the floating-point inputs and outputs are
    float16. The dynamo exporter puts the weights beside the model, in
    `<path>.data`, and picks its own opset unless one is given.
    """
    workload = MODELS[name](layers)
    write(workload, path, dynamo, half, opset)
    return workload


def write(
    workload: Workload, path: str | Path, dynamo: bool, half: bool, opset: int | None = None
) -> None:
    # Sizes above 1 and unlike any in the models, so that none is specialised.
    example = workload.inputs(2, 19)
    if half:
        workload.module.half()
        example = {k: v.half() if v.is_floating_point() else v for k, v in example.items()}

    options: dict[str, Any]
    if dynamo:
        shapes = tuple(workload.dynamic_axes[key] for key in example)
        options = {"dynamic_shapes": shapes, "opset_version": opset, "verbose": False}
    else:
        options = {"dynamic_axes": workload.dynamic_axes, "opset_version": opset or LEGACY_OPSET}

    torch.onnx.export(
        workload.module,
        tuple(example.values()),
        str(path),
        input_names=list(example),
        output_names=list(workload.output_names),
        dynamo=dynamo,
        **options,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Export a model with random weights to ONNX.")
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("path", type=Path)
    parser.add_argument("--legacy", action="store_true", help="use the TorchScript exporter")
    parser.add_argument("--half", action="store_true", help="export in float16")
    parser.add_argument("--layers", type=int, help="override a transformer's depth")
    parser.add_argument("--opset", type=int)
    args = parser.parse_args()
    export(args.name, args.path, not args.legacy, args.half, layers=args.layers, opset=args.opset)


if __name__ == "__main__":
    main()
