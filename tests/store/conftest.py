from tests.cheap_graphs import cheap_graphs  # noqa: F401
