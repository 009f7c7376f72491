"""Small scenarios for `tutti sim` and `tutti plan`, as the tests of placement write them."""

import json


def spec(fields):
    """{"a.b": 1} is {"a": {"b": 1}}."""
    tree = {}
    for path, value in fields.items():
        *sections, key = path.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[key] = value
    return tree


def job(name, fields=None, **more):
    return {"name": name, **({"spec": spec(fields)} if fields else {}), **more}


class End:
    """How a run ended. A name covers its copies."""

    def __init__(self, report):
        self.jobs = report["jobs"]
        self.evictions = report["evictions"]

    def copies(self, name):
        return [job for job in self.jobs if job["name"].split(".")[0] == name]

    def __getitem__(self, name):
        return self.copies(name)[-1]

    def running(self, *names):
        return [sum(job["state"] == "running" for job in self.copies(name)) for name in names]

    def members(self, name):
        running = [job for job in self.copies(name) if job["state"] == "running"]
        return [member for job in running for member in job["members"]]

    def hosts(self, name):
        return [member["host"] for member in self.members(name)]


def play(tutti, hosts, *jobs, **more):
    scenario = {"hosts": hosts, "jobs": jobs, **more}
    return End(tutti.json("sim", tutti.write("scenario.yaml", scenario)))


def plan(tutti, hosts, *flags, **more):
    site = tutti.write("site.yaml", {"hosts": hosts, **more})
    done = tutti("plan", "--json", "--cluster", site, *flags)
    assert done.returncode in (0, 3), done.stderr
    answer = json.loads(done.stdout)
    assert answer["fits"] == (done.returncode == 0)
    return answer
