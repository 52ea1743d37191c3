from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline.errors import DataError
from data_pipeline.readers.values import as_numbers
from data_pipeline.stages.pipeline import Sizes

MOMENTS = [
    datetime(2020, 2, 1, 9, 5, tzinfo=UTC),
    datetime(2020, 2, 3, tzinfo=UTC),
    datetime(2020, 12, 13, 23, tzinfo=UTC),
]
SECONDS = [int(moment.timestamp()) for moment in MOMENTS]
EXPECTED = [second * 10**9 for second in SECONDS]


def spelled(pattern, hours=0):
    return [moment.astimezone(timezone(timedelta(hours=hours))).strftime(pattern) for moment in MOMENTS]


@pytest.fixture(params=[None, Sizes(5)], ids=["whole", "row by row"])
def read(request, write, prepared):
    def read(times, **options):
        log = write("user\titem\ttime\n" + "".join(f"1\t{n}\t{time}\n" for n, time in enumerate(times)))
        events = prepared(log, request.param, **options).events
        return [time for _, _, time in sorted(event for part in events.values() for event in part)]

    return read


@pytest.mark.parametrize(
    "times",
    [
        spelled("%Y-%m-%d %H:%M"),
        spelled("%Y-%m-%dT%H:%M:%SZ"),
        spelled("%Y-%m-%dT%H:%M:%S%z", hours=-5),
        spelled("%Y-%m-%d %H:%M:%S UTC"),
        spelled("%Y/%m/%d %H:%M"),
        spelled("%Y%m%dT%H%M%S"),
        spelled("%d/%m/%Y %H:%M"),
        spelled("%d.%m.%Y %H:%M:%S"),
        spelled("%m/%d/%Y %I:%M %p"),
        spelled("%d %b %Y %H:%M"),
        [time.upper() for time in spelled("%d %b %Y %H:%M")],
        spelled("%B %d, %Y %I:%M %p"),
        spelled("%a, %d %b %Y %H:%M:%S GMT"),
        spelled("%a %b %d %Y %H:%M:%S GMT%z (Central European Time)", hours=1),
        ["Feb 1, 2020 9:05 am", "Feb 3, 2020 12:00 am", "Dec 13, 2020 11:00 pm"],
        ["01-Feb-20 09:05", "03-Feb-20 00:00", "13-Dec-20 23:00"],
        ["2/1/20 9:05", "2/3/20 0:00", "12/13/20 23:00"],
        ["2020-02-01T10:05:00+01:00", "2020-02-03", "13 Dec 2020 23:00"],
        *([second * 1000**power for second in SECONDS] for power in range(4)),
        [SECONDS[0], SECONDS[1] * 1000, f"{SECONDS[2]}.0"],
        [f"{second:.9e}" for second in SECONDS],
        spelled("%Y%m%d%H%M"),
        spelled("%Y%m%d%H%M%S"),
        ["43862.3784722222", "43864", "44178.9583333333"],
    ],
    ids=lambda times: str(times[0]),
)
def test_spellings_of_the_same_times(read, times):
    assert read(times) == EXPECTED


@pytest.mark.parametrize(
    "form", ["2020-09-13T12:26:40.00000000{}Z", "1600000000.00000000{}", "160000000000000000{}"]
)
def test_no_precision_is_lost(read, form):
    assert read([form.format(n) for n in (3, 1, 2)]) == [16 * 10**17 + n for n in (3, 1, 2)]


def test_dates_that_can_be_read_two_ways_need_a_format(read):
    times = ["01/01/2020", "01/02/2020", "03/02/2020"]
    with pytest.raises(
        DataError, match=r"line 3: 'time' is '01/02/2020'.*day first or month first.*time_format"
    ):
        read(times)
    assert read(times, time_format="%d/%m/%Y")[2] == EXPECTED[1]
    with pytest.raises(DataError, match="day first or year first"):
        read(["20/01/13", "20/01/14", "21/01/15"])


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["13/01/2020", "14/01/2020", "01/15/2020"], {}, "line 4: 'time' is '01/15/2020'.*no other order"),
        (["2020-01-01", "2020-13-01", "2020-01-02"], {}, "line 3: 'time' is '2020-13-01'"),
        (["2020-01-01", "2020-02-30", "2020-01-02"], {}, "line 3: 'time' is '2020-02-30'"),
        (["2020-01-01", "9999-12-31", "2020-01-02"], {}, "line 3: 'time' is '9999-12-31'"),
        (["10:30", "11:30", "now"], {}, "line 2: 'time' is '10:30'"),
        (["2020-01-01", "2020-01-02", "2020-01-03 10:00 EST"], {}, "line 4"),
        (["2020-01-01", "2020-01-02", "43843"], {}, "number.* dates"),
        ([5, 8 * 10**9, 10**10], {}, "unit is unclear"),
        (spelled("%Y-%m-%d"), {"time_format": "%d/%m/%Y"}, "line 2.*does not fit data.time_format"),
        ([1, 2, 3], {"filters": {"until": "2020-06-01"}}, "numbers that are not Unix times"),
        ([*SECONDS, 160790], {}, "line 5: 'time' is '160790'.*cut short.*data.time_format"),
        ([*(1000 * s for s in SECONDS), 0], {}, "line 5: 'time' is '0'.*before 1980"),
        ([*spelled("%Y%m%d%H"), 202012131], {}, "line 5: 'time' is '202012131'.*does not fit"),
        (spelled("%Y%m%d"), {"filters": {"since": 1600000000}}, "Write it like them"),
    ],
)
def test_doubtful_times_stop_the_run(read, times, options, message):
    with pytest.raises(DataError, match=message):
        read(times, **options)


def test_cut_offs_are_dates_or_numbers_in_the_unit_of_the_log(read):
    times = [second * 1000 for second in (1, *SECONDS)]
    for since in ("2020-02-01T10:05:00+01:00", times[1]):
        assert read(times, time_format="ms", filters={"since": since}) == EXPECTED


@pytest.mark.parametrize(
    ("times", "since"),
    [
        ([2020013023, 2020020100, 2020020300, 2020020500], 2020020100),
        ([20200130, 20200201, 20200203, 20200205], 20200201),
        ([43860, 43862, 43864, 43866], 43862),
    ],
)
def test_dates_written_as_numbers_are_dates(read, times, since):
    expected = [EXPECTED[1] + days * 86_400 * 10**9 for days in (-2, 0, 2)]
    assert read(times, filters={"since": "2020-02-01"}) == read(times, filters={"since": since}) == expected


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (spelled("%Y-%m-%d,%H:%M:%S"), {}),
        (spelled("%d/%m/%Y,%I:%M %p"), {}),
        (spelled("%Y%m%d,%H,%M"), {}),
        (spelled("%Y,%m,%d,%H:%M"), {}),
        (spelled("%Y,%m,%d,%H,%M,%S"), {}),
        (["18293,9:05", "18295,0", "18609,23"], {}),
        (spelled("%m.%d.%y,%H:%M"), {"time_format": "%m.%d.%y"}),
        (spelled("%Y-%m-%d,%H%M"), {"time_format": "%Y-%m-%d %H%M"}),
    ],
    ids=str,
)
def test_a_time_in_several_columns(write, prepared, cells, options):
    names = list("abcdef"[: cells[0].count(",") + 1])
    log = f"user,item,{','.join(names)}\n" + "".join(f"1,{n},{each}\n" for n, each in enumerate(cells))
    events = prepared(write(log), Sizes(5), columns={"time": names}, **options).events
    assert [part[0][2] for part in events.values()] == EXPECTED


def test_an_impossible_hour_is_named(write, prepared):
    log = write("user,item,day,hour\n1,1,2020-01-01,3\n1,2,2020-01-01,25\n")
    with pytest.raises(DataError, match="line 3: 'hour' is '25', not an hour"):
        prepared(log, columns={"time": ["day", "hour"]})


def test_sparks_old_timestamps_do_not_wrap_around(tmp_path, prepared):
    def log(times):
        table = pa.table({"user": [1] * 3, "item": [1, 2, 3], "ts": pa.array(times, pa.timestamp("us"))})
        pq.write_table(table, tmp_path / "log.parquet", use_deprecated_int96_timestamps=True)
        return tmp_path / "log.parquet"

    assert [part[0][2] for part in prepared(log(MOMENTS)).events.values()] == EXPECTED
    with pytest.raises(DataError, match="row 3: 'ts' is '9999-12-31"):
        prepared(log([*MOMENTS[:2], datetime(9999, 12, 31)]))


def test_parquet_timestamps_keep_their_zone(tmp_path, prepared):
    times = pa.array(MOMENTS, pa.timestamp("ms", "Asia/Tokyo"))
    pq.write_table(pa.table({"user": [1] * 3, "item": [1, 2, 3], "ts": times}), tmp_path / "log.parquet")
    assert [part[0][2] for part in prepared(tmp_path / "log.parquet").events.values()] == EXPECTED


@pytest.mark.parametrize(
    "cells",
    [
        ("1200", "4.5"),
        ("1,200", "4.5"),
        ("1.200", "4,5"),
        ("1 200,0", "4,50"),
        ("$1,200.00", "$4.50"),
        ("1.2e3", " 4.5"),
    ],
)
def test_spellings_of_the_same_numbers(cells):
    assert as_numbers(pa.array(cells), "price").tolist() == [1200, 4.5]
