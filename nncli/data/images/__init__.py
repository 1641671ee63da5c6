"""Pictures: where they are, how they are decoded, and how their pixels reach a batch."""
