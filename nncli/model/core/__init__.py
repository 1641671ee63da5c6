"""This package has the `Scope` interface that layers build against, and the state behind it."""
