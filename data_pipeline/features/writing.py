"""Write the tables of users and items, with their features raw and encoded."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from data_pipeline.dataset import Tokens
from data_pipeline.features import encoding
from data_pipeline.features.side_tables import Side, join


def write_catalogue(
    folder: Path, ids: dict[str, pa.Array], sides: dict[str, Side], trained: NDArray[np.bool_]
) -> dict[str, Any]:
    """Vocabularies and scales come from the `trained` items alone. Returns entries for the manifest."""
    arrays: dict[str, Any] = {}
    encoders: dict[str, list[dict[str, Any]]] = {"item": [], "user": []}
    entries: dict[str, Any] = {"features": {"item": [], "user": []}, "tables": {}}
    for role, own in ids.items():
        table = {"index": np.arange(len(own), dtype=np.int32), "id": own, "label": pa.repeat("", len(own))}
        if side := sides.get(role):
            rows = join(side, own, role)
            unused = list(side.unused)
            entries["tables"][role] = {
                "id": side.id_column,
                "title": side.title_column,
                "unused": unused,
                "missing": rows.null_count,
            }
            if side.titles is not None:
                table["label"] = side.titles.take(rows).fill_null("")
            for name, config in side.kinds.items():
                values = side.values[name].take(rows)
                known = values.filter(trained) if role == "item" else values
                if (encoder := encoding.fit(name, config.kind, config.separator, known)) is None:
                    unused.append(name)
                    continue
                table[f"{name}_feature" if name in ("index", "id", "label") else name] = values
                feature, prefix = encoder.encode(values), f"{role}.{len(encoders[role])}"
                if isinstance(feature, Tokens):
                    arrays |= {f"{prefix}.start": feature.start, f"{prefix}.token": feature.token}
                else:
                    arrays[f"{prefix}.values"] = feature.values
                encoders[role].append(vars(encoder))
                size = len(encoder.vocabulary or encoder.center)
                entries["features"][role].append({"name": name, **config.model_dump(), "size": size})
        pq.write_table(pa.table(table), folder / f"{role}s.parquet")
    np.savez(folder / "features.npz", **arrays)
    (folder / "encoders.json").write_text(json.dumps(encoders), "ascii")
    return entries
