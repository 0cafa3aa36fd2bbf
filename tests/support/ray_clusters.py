"""Clusters of Ray that belong to one test."""

from huggingface_hub import constants


def on_loopback_alone(home):
    """The environment variables for a cluster that calls no other host."""
    # Without this file, Ray asks the clouds' metadata services where it is.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}", encoding="utf-8")
    return {
        "HOME": str(home),
        "HF_HOME": constants.HF_HOME,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
