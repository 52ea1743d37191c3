from collections import Counter, defaultdict

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.errors import DataError
from data_pipeline.stages.order import stable_order
from data_pipeline.stages.pipeline import Sizes

PARTS = ("train", "val", "test")
seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def as_csv(rows):
    return "user,item,time,rating\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def random_log(seed, size=200):
    """Few users, items and times, so that repeats, ties, short histories and missing ids all occur."""
    random = np.random.default_rng(seed)
    users, items = (["", *range(1, n)] for n in (25, 30))
    return [
        (str(users[int(25 * a**2)]), str(items[int(30 * b**2) - 1]), int(30 * c), 1 + int(5 * d))
        for a, b, c, d in random.random((size, 4)) * 0.9 + 0.1
    ]


def by_hand(rows, filters, repeats, split, ties):
    """The documented rules, a row at a time."""
    rows = [row for row in rows if row[0] and row[1] and row[3] >= filters["min_rating"]]
    rows = sorted(
        (row[:3] for row in rows if filters["since"] <= row[2] < filters["until"]), key=lambda r: r[2]
    )
    if repeats == "first":
        rows = [row for n, row in enumerate(rows) if row[:2] not in [earlier[:2] for earlier in rows[:n]]]
    elif ties == "together":
        rows = list(dict.fromkeys(rows))
    while True:
        users, items = Counter(row[0] for row in rows), Counter(row[1] for row in rows)
        core = [
            row
            for row in rows
            if users[row[0]] >= filters["min_user_events"] and items[row[1]] >= filters["min_item_events"]
        ]
        if core == rows:
            break
        rows = core
    parts = {part: [] for part in PARTS}
    if split.get("val", 1) < 1:
        split = split | {part: rows[int(split[part] * len(rows))][2] for part in ("val", "test")}
    for user in sorted(users, key=int):
        own = [(user, item, time * 10**9) for who, item, time in rows if who == user]
        if split["name"] == "last":
            basket_of = [time for *_, time in own] if ties == "together" else range(len(own))
            baskets = sorted(set(basket_of))
            names = ["train"] * max(1, len(baskets) - 2) + ["val", "test"][max(0, 3 - len(baskets)) :]
            names = [names[baskets.index(basket)] for basket in basket_of]
        else:
            names = [
                PARTS[(time >= split["val"] * 10**9) + (time >= split["test"] * 10**9)] for *_, time in own
            ]
        for name, event in zip(names, own, strict=True):
            if "train" in names:
                parts[name].append(event)
    return parts


logs = st.integers(0, 10**6).map(random_log)
sizes = st.builds(Sizes, st.integers(40, 3000), st.integers(1, 300))
splits = st.sampled_from(
    [{"name": "last"}, {"name": "time", "val": 15, "test": 20}, {"name": "time", "val": 0.5, "test": 0.75}]
)
repeats = st.sampled_from(["first", "keep"])
filters = st.fixed_dictionaries(
    {
        "min_rating": st.integers(1, 2),
        "since": st.integers(0, 6),
        "until": st.integers(26, 30),
        "min_user_events": st.integers(1, 4),
        "min_item_events": st.integers(1, 3),
    }
)


@seeded
@given(logs, filters, repeats, splits, st.sampled_from(["together", "file"]), sizes)
def test_the_split_follows_the_rules_and_accounts_for_every_row(
    write, prepared, rows, filters, repeats, split, ties, sizes
):
    result = prepared(write(as_csv(rows)), sizes, filters=filters, repeats=repeats, split=split, ties=ties)
    events, manifest = result.events, result.manifest
    arranged = sorted if ties == "together" else list
    for part, expected in by_hand(rows, filters, repeats, split, ties).items():
        assert arranged(events[part]) == arranged(expected)
    assert manifest["rows"] == {part: len(events[part]) for part in PARTS}
    assert sum(manifest["rows"].values()) + sum(manifest["dropped"].values()) == len(rows)
    assert manifest["items"] == len({item for part in events.values() for _, item, _ in part})


@seeded
@given(logs, splits, st.sampled_from(["together", "file", "random"]))
def test_splits_are_disjoint_and_in_order(write, prepared, rows, split, ties):
    events = prepared(write(as_csv(rows)), split=split, ties=ties).events
    pairs = [event[:2] for part in PARTS for event in events[part]]
    assert len(set(pairs)) == len(pairs)
    times = defaultdict(list)
    for part in PARTS:
        for user, _, time in events[part]:
            times[user].append(time)
    assert all(own == sorted(own) for own in times.values())
    assert set(times) == {user for user, *_ in events["train"]}
    if split["name"] == "time":
        assert max(time for *_, time in events["train"]) < min(time for *_, time in events["val"])


@settings(seeded, max_examples=20)
@given(logs, sizes, st.integers(1, 4), st.integers(1, 190), st.sampled_from(["time", False]))
def test_partitions_files_and_workers_change_nothing(write, prepared, rows, sizes, workers, cut, time):
    options = {"ties": "random", "columns": {"time": time}, "filters": {"min_item_events": 2}}
    expected = prepared(write(as_csv(rows)), **options)
    folder = write(as_csv(rows[:cut]), "part-2.csv").parent
    (folder / "part-10.csv").write_text(as_csv(rows[cut:]))
    with dask.config.set(num_workers=workers):
        result = prepared(folder, sizes, **options)
    assert result.events == expected.events
    assert result.manifest["fingerprint"] == expected.manifest["fingerprint"]
    assert result.manifest["dropped"] == expected.manifest["dropped"]


@seeded
@given(st.lists(st.tuples(*[st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2)] * 3), min_size=1))
def test_stable_order_equals_lexsort(rows):
    keys = np.array(rows, np.int64).T
    assert stable_order(*keys).tolist() == np.lexsort(keys[::-1]).tolist()


def test_random_ties_are_even_and_follow_the_seed(write, prepared):
    log = write(as_csv((user, item, 5, 1) for user in range(900) for item in "abc"))
    assert {item for _, item, _ in prepared(log, ties="file").events["test"]} == {"c"}
    with pytest.raises(DataError, match=r"val split.*is empty.*three baskets"):
        prepared(log)
    first, second = (prepared(log, ties="random", seed=seed) for seed in (0, 1))
    assert first.manifest["equal_time_share"] == 1
    assert all(250 < count < 350 for count in Counter(item for _, item, _ in first.events["test"]).values())
    assert 250 < len(set(first.events["test"]) & set(second.events["test"])) < 350


@settings(seeded, max_examples=20)
@given(logs, sizes, repeats, st.sampled_from(["last", "random", {"name": "time", "val": 0.5, "test": 0.8}]))
def test_by_default_the_order_of_rows_changes_nothing_and_no_basket_is_cut(
    write, prepared, rows, sizes, repeats, split
):
    result = prepared(write(as_csv(rows)), split=split, repeats=repeats)
    other = prepared(write(as_csv(sorted(rows))), sizes, split=split, repeats=repeats)
    assert (other.events, other.manifest["fingerprint"]) == (result.events, result.manifest["fingerprint"])
    baskets = [{(user, time) for user, _, time in part} for part in result.events.values()]
    assert sum(map(len, baskets)) == len(set.union(*baskets))
    assert [len(set(getattr(result.data, part).basket)) for part in PARTS] == list(map(len, baskets))


def test_the_order_within_a_basket_owes_nothing_to_the_ids(write, prepared):
    log = as_csv(
        (user, 2 * time + item, time, 1) for user in range(600) for time in range(3) for item in (0, 1)
    )
    assert 250 < np.count_nonzero(prepared(write(log)).data.test.item[::2] == 4) < 350


def test_a_log_without_equal_times_keeps_its_fingerprint_and_one_with_them_does_not(write, prepared):
    for times, same in ((1, 2, 3, 4), True), ((1, 1, 3, 4), False):
        log = write(
            as_csv((1, item, time, 1) for item, time in zip("aabc", times, strict=True))
            + "1,d,1,1" * (not same)
        )
        assert (
            prepared(log).manifest["fingerprint"] == prepared(log, ties="file").manifest["fingerprint"]
        ) == same


@seeded
@given(logs, sizes, st.sampled_from(["time", False]))
def test_a_basket_column_joins_events_and_those_that_overlap_them(write, prepared, rows, sizes, time):
    rows = [
        (user, n, at if time else n, n // 9 if n % 3 else "")
        for n, (user, _, at, _) in enumerate(rows)
        if user
    ]
    expected = set()
    for user in {row[0] for row in rows}:
        own = [row for row in rows if row[0] == user]
        spans = [[r[2] for r in own if r == row or r[3] == row[3] != ""] for row in own]
        for row in own:
            end = row[2]
            while later := [max(span) for span in spans if min(span) <= end < max(span)]:
                end = max(later)
            expected.add((str(row[1]), end if time else rows.index(next(r for r in own if r[2] == end))))
    result = prepared(write(as_csv(rows)), sizes, columns={"basket": "rating", "time": time})
    found = {(item, at) for part in result.events.values() for _, item, at in part}
    assert found == {(item, at * (10**9 if time else 1)) for item, at in expected}


@pytest.mark.parametrize("time", ["time", False])
def test_a_copy_of_a_row_is_dropped_and_a_later_repeat_is_not(write, prepared, time):
    log = write(as_csv((1, item, at, 1) for at, item in enumerate("abca") for _ in range(2)))
    result = prepared(log, repeats="keep", columns={"time": time})
    assert [item for part in result.events.values() for _, item, _ in part] == list("abca")
    assert result.manifest["dropped"] == {"copy of a row": 4}


def test_a_random_split_has_its_shares_anywhere_in_each_history(write, prepared):
    log = write(as_csv((user, item, item, 1) for user in range(1000) for item in range(1 + user % 8)))
    result, other = (prepared(log, split={"name": "random", "val": 0.1, "test": 0.2}, seed=s) for s in (0, 1))
    assert len({user for user, *_ in result.events["train"]}) == 1000 and not result.manifest["ordered"]
    assert result.manifest["rows"] == pytest.approx({"train": 3190, "val": 435, "test": 875}, abs=40)
    longest = Counter(item for user, item, _ in result.events["test"] if int(user) % 8 == 7)
    assert len(longest) == 8 and max(longest.values()) < 2 * 25
    assert result.events["test"] != other.events["test"]


@pytest.mark.parametrize("ordered", [True, False])
def test_validation_is_cut_from_a_training_file(write, prepared, ordered):
    train, test = (
        write(as_csv((u, i, i, 1) for u in range(50) for i in items)) for items in (range(10), [10])
    )
    events = prepared(train, split={"name": "files", "test": test, "val": 0.2, "ordered": ordered}).events
    assert list(map(len, events.values())) == [400, 100, 50] and {item for _, item, _ in events["test"]} == {
        "10"
    }
    assert len({item for _, item, _ in events["val"]}) == (2 if ordered else 10)


def test_a_test_event_changes_nothing_that_is_trained_on(write, prepared):
    rows = [(1, "b", 1, 1), (1, "c", 2, 1), (1, "d", 3, 1), (2, "c", 1, 1), (2, "a", 2, 1), (2, "d", 3, 1)]
    rows += [(3, "b", 1, 1), (3, "e", 2, 1)]
    items = write("item,genre,price\na,x,1\nb,y,2\nc,z,4\nd,w,8\ne,v,16\n")
    before, after = (
        prepared(write(as_csv([*rows, (1, item, 4, 1)])), items=str(items)).data for item in "ae"
    )
    assert before.test.item.tolist() != after.test.item.tolist()
    np.testing.assert_equal(vars(before.train), vars(after.train))
    np.testing.assert_equal([*map(vars, before.item_features)], [*map(vars, after.item_features)])
    genre, price = before.item_features
    assert genre.size == 2  # only b and c have training events
    assert price.values[:, 0].tolist() == [-2, -1, 1, 5, 5]


@pytest.fixture
def own_files(write, prepared):
    def run(val, test, ordered=True, **options):
        train, val, test = (write(as_csv(rows)) for rows in ([(1, "a", 1, 1), (1, "b", 2, 1)], val, test))
        return prepared(
            train, split={"name": "files", "val": val, "test": test, "ordered": ordered}, **options
        )

    return run


def test_own_files_keep_their_events_and_count_unknown_users(own_files):
    result = own_files([(1, "c", 3, 1), (1, "d", 4, 1)], [(9, "z", 9, 1), (1, "e", 5, 1)])
    assert [[item for _, item, _ in part] for part in result.events.values()] == [
        ["a", "b"],
        ["c", "d"],
        ["e"],
    ]
    assert result.manifest["dropped"] == {"user without training events": 1}
    assert (result.data.n_users, result.data.n_items) == (1, 5)


def test_own_files_must_not_overlap(own_files):
    val = [(1, "c", 3, 1)]
    with pytest.raises(DataError, match="user '1' has item 'a' in both train and test"):
        own_files(val, [(1, "a", 5, 1)])
    assert own_files(val, [(1, "a", 5, 1)], repeats="keep").data.repeats
    with pytest.raises(DataError, match="in both val and test"):
        own_files(val, val, repeats="keep")
    with pytest.raises(DataError, match=r"cut a basket.*'d' in test, and another in val.*data\.ties"):
        own_files(val, [(1, "d", 3, 1)])
    with pytest.raises(DataError, match="item 'd' in test, before their last event in val"):
        own_files(val, [(1, "d", 0, 1)])
    assert own_files(val, [(1, "d", 0, 1)], ordered=False).events["test"] == [("1", "d", 0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filters": {"min_user_events": 9}}, r"None of the 3 rows.*3 \(user with too few events\)"),
        ({"filters": {"since": "2030-01-01"}}, "outside the time range.*runs from 2020-09-13"),
        ({"filters": {"min_rating": 2}}, r"3 \(rating below the minimum\)"),
        ({"split": {"name": "time", "val": "2021-01-01", "test": "2022-01-01"}}, "val split.*is empty"),
    ],
)
def test_an_empty_result_names_its_cause(write, prepared, options, message):
    with pytest.raises(DataError, match=message):
        prepared(write(as_csv((1, item, 1_600_000_000 + item, 1) for item in range(3))), **options)
