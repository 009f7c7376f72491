"""The five scripts of a HostFactory provider, around a class that starts and stops machines.

Each script is a link to a provider's program, which learns from its own name what is asked.
"""

import fcntl
import json
import os
import sys
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
KEPT_SECONDS = 7 * 86400


class Refusal(Exception):
    """Nothing has been done."""


class Provider(ABC):
    """`books` has the machines that are out, and recent requests. It is saved after each call."""

    def __init__(self, settings: Json, work: Path, books: Json) -> None:
        self.settings, self.work = settings, work
        self.machines: dict[str, Json] = books.setdefault("machines", {})
        self.requests: dict[str, Json] = books.setdefault("requests", {})

    @abstractmethod
    def describe(self, template: str) -> Json:
        """Its maxNumber and attributes."""

    @abstractmethod
    def choose(self, template: str, count: int) -> list[str]:
        """The names of machines to start."""

    @abstractmethod
    def start(self, name: str) -> str | None:
        """Each of these two returns what went wrong, if anything."""

    @abstractmethod
    def stop(self, name: str) -> str | None: ...

    def address(self, name: str) -> str | None:
        return None

    def notices(self, names: list[str]) -> dict[str, float]:
        """The seconds that are left to each machine that is to be taken back."""
        return {}

    def list_templates(self, _: Json) -> Json:
        names = self.settings["templates"]
        return {"templates": [{"templateId": name, **self.describe(name)} for name in names]}

    def record(self, faults: dict[str, str | None], status: str) -> Json:
        machines = [
            {"machineId": name, "name": name, "result": "fail", "message": fault}
            if fault
            else {"machineId": name, "name": name, "result": "succeed", "status": status}
            for name, fault in faults.items()
        ]
        for key in [k for k, v in self.requests.items() if v["at"] < time.time() - KEPT_SECONDS]:
            del self.requests[key]
        key = str(uuid.uuid4())
        outcome = "complete_with_error" if any(faults.values()) else "complete"
        self.requests[key] = {"status": outcome, "machines": machines, "at": time.time()}
        return {"requestId": key}

    def request(self, asked: Json) -> Json:
        template, count = asked["template"]["templateId"], asked["template"]["machineCount"]
        if template not in self.settings["templates"]:
            raise Refusal(f"there is no template {template}")
        names = self.choose(template, count)
        self.machines |= {name: {"template": template} for name in names}
        reply = self.record({name: self.start(name) for name in names}, "running")
        for machine in self.requests[reply["requestId"]]["machines"]:
            machine["privateIpAddress"] = self.address(machine["name"])
        return reply

    def give_back(self, asked: Json) -> Json:
        faults = {each["machineId"]: self.stop(each["machineId"]) for each in asked["machines"]}
        for name in [name for name, fault in faults.items() if not fault]:
            self.machines.pop(name, None)
        return self.record(faults, "terminated")

    def status(self, asked: Json) -> Json:
        unknown = {"status": "complete_with_error", "message": "it is not known", "machines": []}
        keys = [each["requestId"] for each in asked["requests"]]
        return {"requests": [{"requestId": key, **self.requests.get(key, unknown)} for key in keys]}

    def list_notices(self, asked: Json) -> Json:
        left = self.notices([each["machineId"] for each in asked["machines"]])
        return {"requests": [{"machine": name, "gracePeriod": left[name]} for name in left]}

    def scripts(self) -> dict[str, Callable[[Json], Json]]:
        return {
            "getAvailableTemplates": self.list_templates,
            "requestMachines": self.request,
            "requestReturnMachines": self.give_back,
            "getRequestStatus": self.status,
            "getReturnRequests": self.list_notices,
        }


def read_settings(name: str) -> Json:
    path = Path(os.environ["HF_PROVIDER_CONFDIR"]) / name
    try:
        settings: Json = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Refusal(f"cannot read {path}: {error}") from error
    if not isinstance(settings, dict) or not isinstance(settings.get("templates"), dict):
        raise Refusal(f'{path} needs "templates": an object with one for each name')
    return settings


def serve(kind: type[Provider], settings_name: str) -> None:
    work = Path(os.environ["HF_PROVIDER_WORKDIR"])
    path = work / "books.json"
    with (work / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        books = json.loads(path.read_text()) if path.exists() else {}
        try:
            script = kind(read_settings(settings_name), work, books).scripts()
            reply = script[Path(sys.argv[0]).stem](json.loads(Path(sys.argv[2]).read_text()))
        except Refusal as refusal:
            print(json.dumps({"message": str(refusal)}))
            sys.exit(1)
        path.with_suffix(".new").write_text(json.dumps(books))
        path.with_suffix(".new").replace(path)
    print(json.dumps(reply))
