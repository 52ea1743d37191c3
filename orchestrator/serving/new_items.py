"""Reads a table of new items, and encodes it with the vocabularies and scales of the training data."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config import FeatureConfig, SideTable
from data_pipeline.dataset import Feature, Tokens
from data_pipeline.errors import BadRow, DataError, listed, shown
from data_pipeline.features.encoding import FeatureEncoder
from data_pipeline.features.side_tables import Columns, Side, SideSource, read_side
from data_pipeline.load import Labels, load_encoders
from data_pipeline.readers import columns
from data_pipeline.readers.sniffing import open_table
from data_pipeline.sources import known_formats
from data_pipeline.sources.files import local_file
from orchestrator.errors import UserError
from orchestrator.results import Sweep
from orchestrator.serving.recommender import refusals
from orchestrator.training.settings import TrialSettings


@dataclass(frozen=True)
class NewItems:
    ids: list[str]
    titles: list[str]
    features: tuple[Feature, ...]
    """Those that the model reads."""
    summary: str


def read_new_items(
    path: Path, encoding: str | None, settings: TrialSettings, sweep: Sweep, known: Labels
) -> NewItems:
    """Rows of known items are passed over, so the file may be the whole of today's catalogue."""
    encoders = _encoders(settings, sweep)
    try:
        side = _read(path, encoding, encoders, sweep.manifest["tables"]["item"], known.titles)
    except DataError as error:
        # The reader's remedies name keys of a config, and there is none here.
        message = str(error).replace("data.items.encoding", "--encoding")
        raise UserError(re.sub(r", or \w+ data\.items.*", ".", message)) from None
    ids, old = side.ids.to_pylist(), {"", *known.items}
    rows = pa.array({id: row for row, id in enumerate(ids) if id not in old}.values(), pa.int64())
    new = side.ids.take(rows).to_pylist()
    values = {name: column.take(rows) for name, column in side.values.items()}
    try:
        features = tuple(encoder.encode(values[encoder.name]) for encoder in encoders)
    except BadRow as fault:
        raise UserError(f"{path}, item {shown(new[fault.position])}: {fault.problem}") from None
    described = np.zeros(len(new), bool)
    for feature in features:
        if isinstance(feature, Tokens):
            described |= np.diff(feature.start) > 0
        else:
            described |= values[feature.name].is_valid().to_numpy(zero_copy_only=False)

    summary = f"Added {len(new):,} new item{'s' * (len(new) != 1)}."
    if passed := len(old.intersection(ids) - {""}):
        summary += f" Already known, and left as trained: {passed:,}."
    for encoder in encoders:
        if unseen := _unseen(encoder, values[encoder.name]):
            summary += f" Ignored in {shown(encoder.name)}, as training never saw them: {listed(unseen, 5)}."
    if blank := [id for id, has in zip(new, described, strict=True) if not has]:
        summary += f" With no feature value that training saw, and so placed as average: {listed(blank, 5)}."
    if nameless := ids.count(""):
        summary += f" Rows left out for lack of an id: {nameless:,}."
    titles = [""] * len(new) if side.titles is None else side.titles.take(rows).to_pylist()
    return NewItems(new, titles, features, summary)


def _unseen(encoder: FeatureEncoder, values: pa.Array) -> list[str]:
    """Categories and tags outside the vocabulary. New words in a text are too common to mention."""
    if encoder.kind not in ("category", "tags"):
        return []
    distinct = (values.flatten() if encoder.kind == "tags" else values).drop_null().unique()
    tokens = replace(encoder, kind="category").encode(distinct)
    assert isinstance(tokens, Tokens)
    return distinct.filter(np.diff(tokens.start) == 0).to_pylist()


def _encoders(settings: TrialSettings, sweep: Sweep) -> list[FeatureEncoder]:
    encoders = load_encoders(sweep.data)
    with refusals():
        needed = settings.model.placing_columns([encoder.name for encoder in encoders])
    return [encoder for encoder in encoders if encoder.name in needed]


def _read(
    path: Path,
    encoding: str | None,
    encoders: list[FeatureEncoder],
    trained: dict[str, str],
    titles: list[str],
) -> Side:
    if not path.is_file():
        raise UserError(f"--new-items is {shown(path)}, but there is no such file.")
    try:
        text = SideTable(source=str(path), encoding=encoding and codecs.lookup(encoding).name)
    except (LookupError, ValueError):
        raise UserError(f"--encoding is {shown(encoding)}. Give one such as cp1252 or utf-16.") from None

    def id_columns(names: Sequence[str]) -> list[str]:
        found = columns.matching(trained["id"], names) or columns.matching("id", names)
        return found or columns.candidates("item", names)

    file = local_file(path)
    names = open_table(file, text, "data.items", lambda cells: bool(id_columns(cells))).names
    kinds = {each.name: FeatureConfig(kind=each.kind, separator=each.separator) for each in encoders}
    own = {name: columns.matching(name, names) for name in (*kinds, *known_formats.MOVIE)}
    # In MovieLens's own files the year is part of the title.
    dated = pc.mean(pc.match_substring_regex(pa.array(titles), known_formats.YEAR)).as_py() > 0.5
    movies = dated and not own["year"] and kinds.keys() <= known_formats.MOVIE.keys()
    needed = ["title", "genres"] if movies else list(kinds)

    def derive(cells: Columns) -> Columns:
        return known_formats.movie_columns({name: cells[own[name][0]] for name in needed})

    if len(ids := id_columns(names)) != 1 or any(len(own[name]) != 1 for name in needed):
        raise UserError(
            f"{path} needs one column each for {listed([trained['id'], *needed])}, and has {listed(names)}. "
            "Name them in its first row, and leave a cell empty where its value is unknown."
        )
    title = columns.matching(trained["title"] or "title", names)
    config = text.model_copy(update={"id": ids[0], "title": title[0] if title else None, "features": kinds})
    side = read_side(SideSource([file], config, derive if movies else None), "item", ids[0])
    return replace(side, values=dict(zip(kinds, side.values.values(), strict=True)))
