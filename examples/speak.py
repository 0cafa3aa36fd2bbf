"""Speaks a sentence in one of Piper's voices, and saves it as a WAV file.

apt install espeak-ng && pip install huggingface_hub
python examples/speak.py "The quick brown fox jumps over the lazy dog." fox.wav
"""

import argparse
import json
import subprocess
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import onnxfuse

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def load_voice() -> tuple[str, dict[str, Any]]:
    """The model's path, and its settings."""
    settings = Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_text(encoding="utf-8")
    return hf_hub_download(REPOSITORY, VOICE), json.loads(settings)


def feeds_for(text: str, settings: dict[str, Any]) -> dict[str, Any]:
    command = ["espeak-ng", "-q", "--ipa", "-v", settings["espeak"]["voice"], "--", text]
    clauses = subprocess.check_output(command, encoding="utf-8").strip().splitlines()
    numbers = settings["phoneme_id_map"]
    phonemes = [symbol for symbol in ", ".join(clauses) + "." if symbol in numbers]
    # The voice was trained with a start, an end, and a blank after each symbol.
    ids = [number for symbol in "_".join(["^", *phonemes, "$"]) for number in numbers[symbol]]
    scales = [settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    return {
        "input": np.int64([ids]),
        "input_lengths": np.int64([len(ids)]),
        "scales": np.float32(scales),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("text")
    parser.add_argument("file")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    model, settings = load_voice()
    (sound,) = onnxfuse.Session(model, arguments.device).run(
        None, feeds_for(arguments.text, settings)
    )
    rate = settings["audio"]["sample_rate"]
    with wave.open(arguments.file, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((sound.clip(-1, 1) * 32767).astype("<i2").tobytes())
    print(f"{sound.size / rate:.1f} seconds in {arguments.file}")


if __name__ == "__main__":
    main()
