"""Each site's recent answers and labels, for the fleet page."""

import math
import time
from dataclasses import replace

import numpy as np
from aiohttp import web

from kernelmesh.learners.base import Estimate
from kernelmesh.predictions import Prediction, Predictions, typed_classes
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.durations import parse_duration
from kernelmesh.schema.schema import Schema
from kernelmesh.service.security.tls import Action
from kernelmesh.service.web.history import LATEST_POINTS, History
from kernelmesh.service.web.server import WebServer, reply
from kernelmesh_node.intake import Intake

_MAX_SITES, _MAX_HISTORIES = 4096, 32


class Readings:
    """The first sites to report have a history. One that somebody looks at takes a place."""

    def __init__(self, server: WebServer, intake: Intake) -> None:
        self._intake = intake
        self._latest: dict[str, dict[str, object]] = {}
        self._histories: dict[str, History] = {}  # least recently looked at first
        server.route("GET", "/v1/readings", Action.LEARN, self._readings)
        intake.observers.append(self._note)

    def clear(self) -> None:
        self._latest, self._histories = {}, {}

    @property
    def _schema(self) -> Schema:
        return self._intake.schema

    def _note(self, batch: Batch, estimate: Estimate) -> None:
        now, sites = time.time(), batch.sites or [""] * len(batch)
        last_rows = {site: row for row, site in enumerate(sites)}
        rows = np.array(sorted({*last_rows.values(), *range(len(batch))[-LATEST_POINTS:]}), int)
        classes = typed_classes(self._schema.classes)
        answers = Predictions(estimate[rows], np.arange(len(rows)), [], classes, self._schema)
        for row, answer in zip(rows.tolist(), answers, strict=True):
            site, label = sites[row], float(batch.labels[row])
            taken_at = math.nan if batch.times is None else float(batch.times[row])
            point = self._first_target(answer) | {"time": now if math.isnan(taken_at) else taken_at}
            if not math.isnan(label):
                point["label"] = classes[int(label)] if classes else label
            if site in self._latest or len(self._latest) < _MAX_SITES:
                self._latest[site] = point
            if site not in self._histories and len(self._histories) < _MAX_HISTORIES:
                self._histories[site] = History()
            if site in self._histories:
                self._histories[site].add(
                    now, point, rank=bool(point.get("alarm")) + ("label" in point)
                )

    def _first_target(self, answer: Prediction) -> dict[str, object]:
        """As a fleet with no other target would answer."""
        if self._schema.other_targets and answer.outputs:
            outputs = zip(self._schema.horizons or ("",), answer.outputs.values(), strict=False)
            answer = replace(answer, outputs=dict(outputs))
        return replace(answer, probabilities=None).to_dict()

    async def _readings(self, request: web.Request) -> web.Response:
        site, now = request.query.get("site"), time.time()
        if site is None or site not in self._latest:
            site = min(self._latest, default="")
        return reply(
            {
                "site": site,
                "sites": sorted(self._latest),
                "alarming": [name for name, point in self._latest.items() if point.get("alarm")],
                "horizons": {each: parse_duration(each) for each in self._schema.horizons},
                "latest": self._latest.get(site),
                "points": self._look_at(site, now).points(request.query.get("span", ""), now),
            }
        )

    def _look_at(self, site: str, now: float) -> History:
        if site not in self._latest:
            return History()
        if site not in self._histories:
            del self._histories[next(iter(self._histories))]
            self._histories[site] = History()
            self._histories[site].add(now, self._latest[site])
        history = self._histories[site] = self._histories.pop(site)
        return history
