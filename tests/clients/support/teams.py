"""The admin API as a ClientProfile calls it, and the audit trail."""

import base64
import json
import ssl
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from typing import Any

from .broker import Broker, Response
from .manifests import PASSWORD
from .waiting import PATIENCE_SECONDS, eventually

JSON_LOG = "--log-format=json"


def basic(user: str, password: str = PASSWORD) -> dict[str, str]:
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


class Caller:
    """Bodies are read as Latin-1, so that a backup's bytes can be searched and recovered."""

    def __init__(self, broker: Broker, headers: dict[str, str], tls: ssl.SSLContext | None = None):
        self.broker, self.headers, self.tls = broker, headers, tls

    def __call__(self, method: str, path: str, body: Any = None) -> Response:
        with closing(self.connect()) as connection:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method, f"/api/v1/{path}", data, self.headers)
            answer = connection.getresponse()
            return Response(answer.status, answer.read().decode("latin-1"), answer.headers)

    def connect(self) -> HTTPConnection:
        if self.tls:
            return HTTPSConnection(*self.broker.address_of("https"), timeout=PATIENCE_SECONDS, context=self.tls)
        return HTTPConnection(*self.broker.address_of("http"), timeout=PATIENCE_SECONDS)

    def get(self, path: str) -> Any:
        answer = self("GET", path)
        assert answer.status == 200, answer
        return answer.json()


def audit(*brokers: Broker, **fields: Any) -> list[dict[str, Any]]:
    """The records that have these fields. The brokers log as JSON."""
    lines = [line for broker in brokers for line in broker.log().splitlines(keepends=True) if line.endswith("\n")]
    wanted = {"message": "audit", **fields}
    return [entry for entry in map(json.loads, lines) if wanted.items() <= entry.items()]


def the_record(*brokers: Broker, **fields: Any) -> dict[str, Any]:
    """Waits for a record that has these fields, and checks that it is the only one."""
    try:
        (found,) = eventually(lambda: audit(*brokers, **fields), f"a record with {fields}")
    except TimeoutError as error:
        raise AssertionError(f"{error}; the last are {audit(*brokers)[-5:]}") from None
    return found
