import asyncio
import itertools

from asrkit.serving import _scheduler
from asrkit.serving._scheduler import Account, Scheduler


def test_a_run_of_short_requests_does_not_starve_a_stream(monkeypatch):
    ticks, order = itertools.count(), []
    monkeypatch.setattr(_scheduler, "time", type("Clock", (), {"perf_counter": lambda: next(ticks)}))

    async def ask(scheduler, name, account):
        for _ in range(30):
            await scheduler.run(account or Account(), lambda: order.append(name))

    async def main():
        scheduler = Scheduler()
        clients = [("live", Account()), *[("short", None)] * 8]
        await asyncio.gather(*(ask(scheduler, *client) for client in clients))

    asyncio.run(main())
    assert order[:200].count("live") >= 5
