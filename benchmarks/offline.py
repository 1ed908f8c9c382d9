"""What keeps TensorFlow, JAX, Ray and S3 clients off the network. The tests use it too."""

OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",  # TRL reports each trainer that is made.
    "JAX_PLATFORMS": "cpu",
    "NO_ALBUMENTATIONS_UPDATE": "1",  # It would ask PyPI for its version.
    "NO_GCE_CHECK": "true",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
