"""This package turns texts and conversations into a pretrained tokenizer's ids, and back."""
