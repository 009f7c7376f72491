"""A service that does as its tasks say, and writes each phase in the file `diary`.

A file named PHASE.EVENT makes that phase end in that way, once.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

import tutti

JOB = int(os.environ["TUTTI_JOB"])
LABEL = sys.argv[1] if sys.argv[1:] else ""


def begin(phase):
    with open("diary", "a") as diary:
        print(JOB, phase, file=diary)
    for path in Path().glob(f"{phase}.*"):
        with contextlib.suppress(FileNotFoundError):
            path.unlink()
            return end(path.suffix[1:])
    return None


def end(event):
    if event == "exit":
        os._exit(3)
    if event == "timeout":
        time.sleep(600)
    if event == "code":
        return tutti.Reply(code=7)
    raise (tutti.Fatal if event == "fatal" else RuntimeError)(f"a planted {event}")


class Puppet(tutti.Service):
    def create(self):
        return begin("create_service")

    def enter(self, session):
        session.state = []
        return begin("session_enter")

    def update(self, session, data):
        session.state.append(data)
        return begin("session_update")

    def leave(self, session):
        return begin("session_leave")

    def destroy(self):
        return begin("destroy_service")

    def invoke(self, task):
        """A number comes back as it is. Anything else is a method below and its arguments."""
        if isinstance(task.input, int):
            return task.input
        verb, *arguments = task.input
        return getattr(self, verb)(task, *arguments)

    def act(self, task):
        return begin("invoke") or task.attempt

    def end(self, task, event):
        begin(f"task-{task.number}")
        return end(event)

    def who(self, task, seconds=0):
        time.sleep(seconds)
        return {
            "job": JOB,
            "label": LABEL,
            "common": task.session.common,
            "updates": task.session.state,
        }

    def wait(self, task, name):
        begin("wait")
        while not Path(name).exists():
            time.sleep(0.01)
        return JOB

    def swell(self, task, size, _padding=None):
        return bytes(size)

    def tell(self, task, name, value):
        self.publish(name, value)
        return JOB

    def relay(self, task, inputs, options):
        for value in inputs:
            task.spawn(value, **options)
        return [child.error or child.value for child in task.join()]

    def tree(self, task, width, depth):
        for _ in range(width if depth else 0):
            task.spawn(("tree", width, depth - 1))
        try:
            return 1 + sum(child.value for child in task.join())
        except tutti.TaskError as error:
            raise tutti.Fatal(str(error).splitlines()[-1]) from None

    def volley(self, task, depth, options):
        """Each generation of children takes the next options in turn."""
        for _ in range(2 if depth else 0):
            task.spawn(("volley", depth - 1, options[::-1]), **options[0])
        return 1 + sum(child.value for child in task.join())

    def note(self, task, name, children):
        begin(name)
        time.sleep(0.01)
        return self.relay(task, children, {})

    def flood(self, task):
        while True:
            task.spawn(("wait", "never" + 1000 * " "), resreq="select(ncpus < 0)")


if __name__ == "__main__":
    begin("register")
    Puppet().serve()
