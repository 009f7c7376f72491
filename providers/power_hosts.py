#!/usr/bin/env python3
"""A provider whose machines are the site's own, which it powers up and down by the site's commands.

power.json has {"up": [WORD...], "down": [WORD...], "is_up": [WORD...], "templates": {NAME:
{"hosts": [HOST...]}}}. In each word, {host} stands for the host's name.
"""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from hostfactory import Json, Provider, Refusal, serve

PATIENCE_SECONDS = 60


class PowerHosts(Provider):
    def run(self, verb: str, host: str) -> str | None:
        words = [word.replace("{host}", host) for word in self.settings[verb]]
        try:
            done = subprocess.run(
                words, capture_output=True, text=True, errors="replace", timeout=PATIENCE_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"{verb}: {error}"
        said = (done.stderr + done.stdout).strip()[-200:]
        return f"{verb} exited with status {done.returncode}: {said}" if done.returncode else None

    def hosts(self, template: str) -> list[str]:
        for key in "up", "down", "is_up":
            if not isinstance(self.settings.get(key), list):
                raise Refusal(f'power.json needs "{key}": a list of the words of a command')
        hosts = self.settings["templates"][template].get("hosts")
        if not isinstance(hosts, list):
            raise Refusal(f'power.json: {template} needs "hosts": a list of names')
        return hosts

    def describe(self, template: str) -> Json:
        return {"maxNumber": len(self.hosts(template)), "attributes": {}}

    def choose(self, template: str, count: int) -> list[str]:
        """Those that were tried longest ago go first, so that a dead one holds up no other."""
        hosts = self.hosts(template)
        with ThreadPoolExecutor(16) as pool:
            faults = list(pool.map(lambda host: self.run("is_up", host), hosts))
        tried = {
            each["name"]: request["at"]
            for request in self.requests.values()
            for each in request["machines"]
        }
        down = [host for host, fault in zip(hosts, faults, strict=True) if fault]
        if len(down) < count:
            raise Refusal(f"only {len(down)} of {template} are down")
        return sorted(down, key=lambda host: tried.get(host, 0))[:count]

    def start(self, name: str) -> str | None:
        return self.run("up", name)

    def stop(self, name: str) -> str | None:
        if not any(name in self.hosts(template) for template in self.settings["templates"]):
            return "it is not in power.json"
        return self.run("down", name)


serve(PowerHosts, "power.json")
