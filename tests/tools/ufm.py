"""Requests to UFM's routes, as its clients send them."""
import base64
from typing import Any

from served import Reply, Served


def basic(name: str, secret: str) -> dict[str, str]:
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{secret}".encode()).decode()}


class Ufm:
    """One client: by a token's name and secret under /ufmRest, or by the secret alone under /ufmRestV3."""

    def __init__(self, api: Served, role: str = "tenants", prefix: str = "/ufmRest") -> None:
        self.api = api
        self.prefix = prefix
        secret = api.tokens[role]
        self.headers = {"Authorization": f"Basic {secret}"} if prefix == "/ufmRestV3" else basic(role, secret)

    def send(self, method: str, path: str, body: Any = None, status: int = 200) -> Reply:
        reply = self.api.request(method, self.prefix + path, None, body, self.headers)
        assert reply.status == status, (method, path, body, reply.status, reply.body)
        return reply

    def get(self, path: str) -> Any:
        return self.send("GET", path).json()

    def refused(self, method: str, path: str, body: Any = None, status: int = 400) -> str:
        """All that the refusal says."""
        refusal = self.send(method, path, body, status).json()
        return " ".join([refusal["message"], *(note["message"] for note in refusal["notes"])])

    def add(self, pkey: str, guids: list[str], **fields: Any) -> Reply:
        return self.send("POST", "/resources/pkeys", {"pkey": pkey, "guids": guids, **fields})

    def members(self, pkey: str) -> dict[str, tuple[str, bool]]:
        """The membership of each GUID, and whether it claims index 0."""
        listed = self.get(f"/resources/pkeys/{pkey}?guids_data=true")["guids"]
        return {member["guid"]: (member["membership"], member["index0"]) for member in listed}

    def is_gone(self, pkey: str) -> bool:
        return self.send("GET", f"/resources/pkeys/{pkey}?guids_data=true&qos_conf=true").body == b"{}"
