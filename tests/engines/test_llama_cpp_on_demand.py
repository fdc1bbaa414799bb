"""Eight clients take turns on three lanes of a real llama-server, of which only one fits.

LOBES_TEST_SECONDS sets for how long.
"""

import itertools
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support import real_engines
from tests.support.box import Box
from tests.support.lane import Exchange
from tests.support.mesh import CHAT, chat_body

pytestmark = pytest.mark.slow

SECONDS = float(os.environ.get("LOBES_TEST_SECONDS", 20))
LANES = ("red", "green", "blue")
CLIENTS = 8
PATIENCE = 600  # seconds, since the cores may be busy with another engine


def test_all_get_their_own_lanes_answer_in_turn_and_memory_never_holds_two(tmp_path):
    server, model = real_engines.llama_server(), real_engines.models() / "chat.gguf"
    # Tests that run beside this one keep to lower ports.
    settings = {"lobes_memory_gib": 8, "lobes_lane_port": 30200, "lobes_start_timeout": PATIENCE}
    with Box(tmp_path, lobes_programs={"llama.cpp": str(server)}, **settings) as box:
        lane = {"model": str(model), "task": "generate", "context": 256, "args": ["--threads=1"]}
        for name in LANES:
            box.vars["lobes_lanes"][name] = lane | {"served_name": f"{name}-model", "gpu_memory_utilization": 0.5}
            box.vars["lobes_lanes"][name]["on_demand"] = True
        loaded, done = Counter(), threading.Event()

        def count_engines():
            while not done.wait(0.05):
                engines = box.processes(str(model))
                loaded[sum(map(still_runs, engines))] += 1

        def client(number):
            """Returns how long each request took."""
            waits = []
            for name in itertools.islice(itertools.cycle(LANES), number, None):
                began = time.monotonic()
                if began > ends and len(waits) >= len(LANES):
                    return waits
                question = chat_body(name, "What is the capital of France?", max_tokens=8, temperature=0)
                with closing(box.open("POST", CHAT, question)) as connection:
                    connection.sock.settimeout(PATIENCE)
                    reply = connection.getresponse()
                    answer = Exchange(reply.headers, reply.read(), status=reply.status)
                # llama-server answers with the name that it was started with, whatever it is asked for.
                assert "Paris" in answer.speaker and answer.json["model"] == f"{name}-model"
                waits.append(time.monotonic() - began)
            raise AssertionError

        with ThreadPoolExecutor(CLIENTS + 1) as pool:
            counting = pool.submit(count_engines)
            try:
                box.deploy()
                ends = time.monotonic() + SECONDS
                waits = list(pool.map(client, range(CLIENTS)))
            finally:
                done.set()
            counting.result()

    counts, longest = [len(each) for each in waits], max(map(max, waits))
    print(f"answers by client: {counts}; longest wait: {longest:.1f} s; engines at a look: {dict(loaded)}")
    assert max(loaded) == 1
    assert min(counts) >= max(counts) / 2


def still_runs(process):
    """A listing takes time, in which one engine may end and the next begin."""
    return process.is_running()
