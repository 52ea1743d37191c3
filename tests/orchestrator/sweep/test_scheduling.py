import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.cluster.capacity import Machine, allocate
from orchestrator.config.schema import Resources
from orchestrator.errors import UserError
from orchestrator.sweep.plan import Task
from orchestrator.sweep.scheduler import group
from orchestrator.training.settings import TrialSettings


def tasks(*counts, **settings):
    return [
        Task(f"v{n}", TrialSettings(**settings), {seed: f"{n}-{seed}" for seed in range(count)})
        for n, count in enumerate(counts)
    ]


@pytest.mark.parametrize(
    ("seeds", "workers", "sizes"),
    [([5], 1, [5]), ([5], 2, [3, 2]), ([5, 5], 2, [5, 5]), ([10], 1, [5, 5]), ([5], 16, [1] * 5)],
)
def test_seeds_are_stacked_as_far_as_keeps_all_workers_busy(seeds, workers, sizes):
    assert [len(task.identities) for task in group(tasks(*seeds), workers, 5)] == sizes


def test_seeds_that_would_influence_each_other_are_not_stacked():
    assert len(group(tasks(4, model={"dropout": 0.1}), 1, 5)) == 4


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 20), st.integers(1, 16))
def test_grouping_keeps_each_trial_once(counts, workers, most):
    groups = group(tasks(*counts), workers, most)
    assert sorted(each for task in groups for each in task.identities.values()) == sorted(
        each for task in tasks(*counts) for each in task.identities.values()
    )
    assert max(len(task.identities) for task in groups) <= most


@pytest.mark.parametrize(
    ("asked", "nodes", "trials", "gpus", "workers"),
    [
        ({}, [(8, 0)], 20, 0, 8),
        ({}, [(16, 2)], 2, 1, 2),
        ({}, [(16, 2)], 6, 0.33, 6),
        ({}, [(16, 2)], 50, 0.25, 8),
        ({}, [(2, 1)], 50, 0.5, 2),
        ({}, [(0, 1), (4, 0)], 50, 0, 4),
        ({"gpus": 0}, [(16, 2)], 50, 0, 16),
        ({"gpus": 0.4}, [(16, 2)], 50, 0.4, 4),
        ({"concurrent": 1}, [(16, 2)], 50, 1, 1),
        ({"cpus": 2}, [(3, 0), (3, 0)], 50, 0, 2),
    ],
)
def test_trials_are_fitted_to_the_nodes(asked, nodes, trials, gpus, workers):
    allocation = allocate(Resources(**asked), [Machine(*node) for node in nodes], trials)
    assert (allocation.gpus, allocation.workers) == (gpus, workers)


@pytest.mark.parametrize(("asked", "message"), [({"gpus": 1}, "usable GPU"), ({"cpus": 4}, "has 2")])
def test_what_no_node_can_give_is_refused(asked, message):
    with pytest.raises(UserError, match=message):
        allocate(Resources(**asked), [Machine(2, 0), Machine(2, 0)], 5)
