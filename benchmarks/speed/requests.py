"""Send requests to `touchup serve`, from another process on the same cores."""

import asyncio
import itertools
import re
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import aiohttp
import numpy as np

from benchmarks.speed.pipeline import TOUCHUP
from touchup_pipeline import load_recommender

Exchange = tuple[dict[str, Any], dict[str, Any] | None, float]
"""A request, its answer or None if it failed, and the seconds between."""


async def send(
    url: str, bodies: Iterator[dict[str, Any]], clients: int, seconds: float
) -> list[Exchange]:
    exchanges, end = [], time.perf_counter() + seconds

    async def client(session: aiohttp.ClientSession) -> None:
        while (started := time.perf_counter()) < end:
            try:
                async with session.post(f"{url}/recommend", json=(body := next(bodies))) as reply:
                    answer = await reply.json() if reply.ok else None
            except aiohttp.ClientError:
                answer = None
            exchanges.append((body, answer, time.perf_counter() - started))

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return exchanges


def summary(exchanges: list[Exchange], seconds: float) -> str:
    middle, tail, slowest = 1000 * np.percentile([taken for *_, taken in exchanges], [50, 99, 100])
    failed = sum(answer is None for _, answer, _ in exchanges)
    return (
        f"median {middle:.1f} ms, 99th percentile {tail:.1f} ms, slowest {slowest:.0f} ms, "
        f"{len(exchanges) / seconds:.0f} a second, {failed} of {len(exchanges):,} failed"
    )


def measure_service(name: str) -> dict[str, str]:
    versions = {r.model_uri: r for r in (load_recommender(f"models:/{name}/{n}") for n in (1, 2))}
    items = next(iter(versions.values())).index.items
    sample = items.at(np.random.default_rng(0).permutation(len(items))[:50_000].tolist())
    by_id = itertools.cycle([{"ids": [item["id"]]} for item in sample])
    filtered = (body | {"where": {"split": ["test"]}} for body in by_id)
    by_text = ({"text": " ".join(item["text"].split()[:5])} for item in sample)
    server = subprocess.Popen(
        [*TOUCHUP, "serve", name, "--port", "0"], stdout=subprocess.PIPE, text=True
    )
    try:
        url = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
        asyncio.run(send(url, by_id, 1, 3))
        results = {
            title: summary(asyncio.run(send(url, bodies, clients, 8)), 8)
            for title, bodies, clients in (
                ("by id, 1 client", by_id, 1),
                ("by id, 4 clients", by_id, 4),
                ("by id with a filter, 1 client", filtered, 1),
                ("by a text of 5 words, 1 client", by_text, 1),
            )
        }
        move = subprocess.Popen(
            ["sh", "-c", 'sleep 20; exec "$@"', "-", *TOUCHUP, "promote", name, "2"]
        )
        exchanges = asyncio.run(send(url, by_id, 4, 60))
        move.wait()
    finally:
        server.terminate()
        subprocess.run([*TOUCHUP, "promote", name, "1"], check=True)
    answered = [(body, answer) for body, answer, _ in exchanges if answer]
    mixed = sum(versions[a["model_uri"]].recommend(**body) != a for body, a in answered)
    order = [uri for uri, _ in itertools.groupby(answer["model_uri"] for _, answer in answered)]
    return results | {
        "a minute across an alias move": summary(exchanges, 60),
        "versions, in order": ", ".join(order),
        "answers that are not those of the version they name": str(mixed),
    }
