"""This package uses a trained model: it predicts, evaluates and generates."""
