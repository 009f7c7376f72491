from hall import hall  # noqa: F401
from harness import cluster, tutti  # noqa: F401
