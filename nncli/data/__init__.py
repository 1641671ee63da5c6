"""This package turns columns into batches. Encoders make the fields, and splits choose rows."""
