"""The puppet, with a task that says all that it has been told of itself."""

import time

from puppet import LABEL, Puppet


class Twin(Puppet):
    def where(self, task, seconds=0):
        time.sleep(seconds)
        session = task.session
        return LABEL, task.number, session.name, session.common, list(session.state)


Twin().serve()
