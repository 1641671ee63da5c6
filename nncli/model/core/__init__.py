"""The `Scope` interface that layers build against, and the state of a build behind it."""
