"""A saved view for the MLflow UI, whose own default shows no metric and orders charts by name."""

import json
from typing import Any

from orchestrator.evaluation.config import SPLITS, Metric
from orchestrator.report.study import Variant
from orchestrator.results import Sweep
from orchestrator.tracking.backend.location import VIEW

# Keeps the view within the 5,000 characters that every server allows in an experiment's tag.
_MOST_K = 4


def experiment_tags(sweep: Sweep) -> dict[str, str]:
    first = [Variant(name, stored, sweep.traits[name], []) for name, stored in sweep.variants.items()][:1]
    return {
        "mlflow.experimentKind": "custom_model_development",
        f"mlflow.sharedViewState.{VIEW}": _saved_view(*first) if first else "{}",
    }


def _saved_view(reference: Variant) -> str:
    """Verdicts and the judged metric as columns, and Hit@K in the order of K as the first charts."""
    columns = [*(reference.monitor.on(split).name for split in SPLITS), "verdict", "difference", "p_holm"]
    sections = {
        name: [Metric(split, "hit", k) for k in reference.evaluate.k[:_MOST_K]]
        for split, name in SPLITS.items()
    }
    view = {
        "selectedColumns": [f"tags.`{name}`" for name in columns],
        "orderByKey": "attributes.start_time",
        "orderByAsc": True,
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": name, "name": f"Hit@K on {name}", "display": True, "isReordered": True}
            for name in sections
        ],
        "compareRunCharts": [
            _chart(metric, name) for name, metrics in sections.items() for metric in metrics
        ],
    }
    return json.dumps(view, separators=(",", ":"))


def _chart(metric: Metric, section: str) -> dict[str, Any]:
    return {
        "uuid": metric.name,
        "type": "LINE",
        "metricKey": metric.name,
        "metricSectionId": section,
        "xAxisKey": "step",
        "scaleType": "linear",
        "lineSmoothness": 0,
        "runsCountToCompare": 10,
    }
