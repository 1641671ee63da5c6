"""Running a model on rows, and what is saved: formats, the run folder, loading, prediction."""
