"""The suite's options. A plugin, since pytest sorts options from paths before it reads conftest."""


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked heavy")
    parser.addoption("--surreal", metavar="BINARY", help="test on this SurrealDB server")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("heavy")])
        items[:] = [item for item in items if not item.get_closest_marker("heavy")]
