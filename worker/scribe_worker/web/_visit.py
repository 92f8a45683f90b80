"""One admitted request, and what it asks for."""

from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from scribe_worker._inspection.search import Filter
from scribe_worker.errors import InvalidJob
from scribe_worker.records import JobId
from scribe_worker.web._gates import Gate, Visitor, address_of
from scribe_worker.web._readings import Readings
from scribe_worker.web._render import link, render
from scribe_worker.web._shared import Seen

T = TypeVar("T")


@dataclass
class Visit:
    request: Request
    visitor: Visitor
    readings: Readings
    gate: Gate

    def query(self, shape: type[T]) -> T:
        """The query as a Struct. A field that is left empty counts as left out."""
        given = {name: text for name, text in self.request.query_params.items() if text}
        try:
            return msgspec.convert(given, shape, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidJob(f"This address is not valid. {error}") from None

    def job_id(self) -> JobId:
        query = self.request.query_params
        return JobId.checked(query.get("type", ""), query.get("key", ""))

    def page(self, template: str, *seen: Seen[Any], status: int = 200, **values: Any) -> Response:
        """Render a page, with a notice for each of its readings that has a problem."""
        return render(
            self.request,
            template,
            status,
            visitor=self.visitor,
            realm=self.readings.backend.settings.realm,
            problems=list(dict.fromkeys(each.problem for each in seen if each.problem)),
            stale=max((x.age for x in seen if x.problem and x.value is not None), default=0),
            done=self.request.query_params.get("done"),
            **values,
        )

    def redirect(self, path: str, /, **query: object) -> Response:
        return RedirectResponse(link(self.request, path, **query), 303)

    def record(self, action: str, /, **fields: object) -> None:
        who = {"address": address_of(self.request)}
        if self.visitor.name:
            who["user"] = str(self.visitor.name)
        realm = self.readings.backend.settings.realm
        self.gate.record("dashboard_action", action=action, realm=realm, **fields, **who)


def as_query(filter: Filter) -> dict[str, str]:
    return {name: text for name, text in msgspec.to_builtins(filter).items() if text is not None}
