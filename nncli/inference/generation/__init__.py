"""This package generates text and forecasts, by feeding a model's predictions back to it."""
