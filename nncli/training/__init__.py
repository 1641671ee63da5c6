"""Stages, optimisers, schedules and scores."""
