"""From files to batches: sources give columns, encoders make fields of them, splits pick rows."""
