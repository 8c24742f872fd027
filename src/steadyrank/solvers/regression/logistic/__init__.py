"""The self-tuning elastic net for classes."""
