"""Runs a state machine through seeded random histories."""

import asyncio

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from scribe_worker._backend import Backend
from scribe_worker.settings import Settings


def histories(few, many):
    counts = [few, pytest.param(many, marks=pytest.mark.heavy)]
    return pytest.mark.parametrize("histories", counts)


def explore(machine, histories):
    """The machine is given a function that runs a coroutine, and the backend."""
    chosen = settings(
        max_examples=histories,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # Shrinking against real servers outlasts the test's time.
        suppress_health_check=list(HealthCheck),
    )
    with asyncio.Runner() as runner:
        backend = runner.run(Backend(Settings.load()).ready())
        try:
            run_state_machine_as_test(lambda: machine(runner.run, backend), settings=chosen)
        finally:
            runner.run(backend.close())
