"""From columns to batches: encoders turn columns into fields, and splits choose the rows."""
