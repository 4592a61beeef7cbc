"""Marks tests as slow or long by their measured time, and runs the longest files first.

`pytest --record-times` measures the tests that it runs, and updates times.json. A test's time is the CPU
time that it would take alone, with its shared fixtures, so a busy machine hardly changes it.
"""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

TIMES = Path(__file__).with_name("times.json")
SLOW_SECONDS, LONG_FILE_SECONDS = 0.7, 45

_fixture_seconds = {}


def _cpu_seconds():
    return sum(os.times()[:4])


def pytest_addoption(parser):
    parser.addoption("--record-times", action="store_true", help="Update tests/times.json.")


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(items):
    times = json.loads(TIMES.read_text())
    for item in items:
        if _function(item.nodeid) in times["slow"] and not item.get_closest_marker("essential"):
            item.add_marker(pytest.mark.slow)
            # By file, since a file's tests share their fixtures and their traces.
            if times["files"][_file(item.nodeid)] > LONG_FILE_SECONDS:
                item.add_marker(pytest.mark.long)
    # Workers take whole files. A long one at the end would leave the other worker idle.
    items.sort(key=lambda item: -times["files"].get(_file(item.nodeid), 0))


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    started = _cpu_seconds()
    result = yield
    if fixturedef.scope != "function":
        _fixture_seconds[fixturedef] = _cpu_seconds() - started
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call":
        fixtures = [each for name in item.fixturenames for each in _definitions(name)]
        report.cpu_seconds = _cpu_seconds() - item.cpu_started
        report.alone_seconds = _cpu_seconds() - item.call_started + sum(map(_fixture_seconds.get, fixtures))
    return report


def _definitions(name):
    return [each for each in _fixture_seconds if each.argname == name][-1:]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    item.cpu_started = _cpu_seconds()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    item.call_started = _cpu_seconds()


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--record-times"):
        return
    files, functions = Counter(), Counter()
    for report in terminalreporter.getreports("passed"):
        files[_file(report.nodeid)] += report.cpu_seconds
        function = _function(report.nodeid)
        functions[function] = max(functions[function], report.alone_seconds)
    times = json.loads(TIMES.read_text())
    kept = {name: x for name, x in times["slow"].items() if _file(name) not in files}
    slow = kept | {name: round(x, 1) for name, x in functions.items() if x > SLOW_SECONDS}
    totals = times["files"] | {name: round(x) for name, x in files.items()}
    root = TIMES.parents[1]
    recorded = {
        key: {name: x for name, x in sorted(values.items()) if (root / _file(name)).exists()}
        for key, values in (("files", totals), ("slow", slow))
    }
    TIMES.write_text(json.dumps(recorded, indent=1) + "\n")


def _file(nodeid):
    return nodeid.partition("::")[0]


def _function(nodeid):
    return nodeid.partition("[")[0]
