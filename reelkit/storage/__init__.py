"""Where bytes are kept: folders, S3, the Hugging Face Hub, and this machine's cache."""
