"""Tell the markers of a missing id, such as NULL, from ids. It takes all the log's ids to do so."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.errors import DataError, shown
from data_pipeline.readers.ids import MARKERS
from data_pipeline.readers.values import as_mask

NAMES = ("NA", "na", "nan", "Nan", "None", "none", "nil")  # markers that are also initials and names
STAND_INS = ("0", "-1", "guest", "Guest", "anonymous", "Anonymous", "unknown", "Unknown")


def missing_ids(tally: pa.Table, role: str, given: tuple[str, ...] | None) -> list[str]:
    """Those of the distinct ids in `tally` that stand for none. `given` is what the config says."""
    ids, counts = tally["id"].combine_chunks().cast(pa.string()), tally["n"].to_numpy()
    suspects = given if given is not None else (*MARKERS, *NAMES, *STAND_INS)
    suspect = as_mask(pc.is_in(ids, pa.array(suspects, pa.string())))
    found = dict(zip(ids.filter(suspect).to_pylist(), counts[suspect].tolist(), strict=True))
    if given is not None or suspect.all():
        return [id for id in found if given is not None or id in MARKERS]
    others, busiest = ids.filter(~suspect), int(counts[~suspect].max())

    def common(pattern: str) -> bool:
        return bool(np.mean(as_mask(pc.match_substring_regex(others, pattern))) >= 0.1)

    missing = []
    for id, count in found.items():
        if id in STAND_INS:  # One item may well outsell all others. One user rarely outbuys them so.
            doubtful = count > 5 * busiest and len(others) > 1 and (role, id) != ("item", "0")
        elif id in NAMES and (len(others) == 1 or common(_like(id))):
            doubtful = count > 2 * busiest
        elif not (doubtful := id.isalpha() and common(r"^\pL{1,12}$")):
            missing.append(id)
        if doubtful:
            raise DataError(
                f"The {role} is {shown(id)} in {count:,} rows, which may be an id or may mean that there is "
                f"none. The busiest other {role} has {busiest:,}. Set data.missing_ids.{role} to "
                f"{sorted({*missing, id, *found.keys() & MARKERS})} to drop those rows, or to [] to keep all."
            )
    return missing


def _like(id: str) -> str:
    return r"^\p{Lu}{1,5}$" if id.isupper() else r"^\p{Ll}+$" if id.islower() else r"^\p{Lu}\p{Ll}+$"
