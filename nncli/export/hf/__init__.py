"""This package writes a run's `pretrained` node as a folder for `transformers` or PEFT."""
