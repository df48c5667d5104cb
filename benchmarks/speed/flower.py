"""Flower averaging 300 random-feature weights over 20 client processes, through its legacy API.

Run as a module, this is one of those processes. It imports nothing of kernelmesh, so that its
memory is Flower's own.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import psutil

CLIENTS = 20
_STEP = 0.5


def _serve(address: str, rounds: int) -> dict[str, float]:
    from flwr.common import ndarrays_to_parameters
    from flwr.server import ServerConfig, start_server
    from flwr.server.strategy import FedAvg

    marks = []

    def mark(_: int) -> dict[str, float]:
        marks.append(time.process_time())
        return {}

    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=CLIENTS,
        min_available_clients=CLIENTS,
        initial_parameters=ndarrays_to_parameters([np.zeros(300, np.float32)]),
        on_fit_config_fn=mark,
    )
    start_server(server_address=address, config=ServerConfig(rounds), strategy=strategy)
    # The first round includes waiting for the clients to start.
    return {"cpu_s_per_round": (marks[-1] - marks[1]) / (len(marks) - 2)}


def _take_part(address: str, data: Path, index: int) -> dict[str, float | list[float]]:
    from flwr.client import NumPyClient, start_client

    table = np.load(data)[index::CLIENTS]
    width = table.shape[1] - 1
    bandwidths = np.repeat([0.7, 1.4, 2.8], 50) * width**0.5
    frequencies = np.random.default_rng(0).normal(size=(width, 150)) / bandwidths
    values, marks = [], []

    class Client(NumPyClient):
        def fit(self, parameters, config):
            marks.append(time.process_time())
            *inputs, label = table[len(values)]
            phases = inputs @ frequencies
            features = np.concatenate([np.sin(phases), np.cos(phases)]) / 150**0.5
            values.append(float(parameters[0] @ features))
            step = 2 * _STEP * (values[-1] - label) * features
            return [(parameters[0] - step).astype(np.float32)], 1, {}

    start_client(server_address=address, client=Client().to_client(), insecure=True)
    return {
        "cpu_s_per_round": (marks[-1] - marks[1]) / (len(marks) - 2),
        "resident_bytes": psutil.Process().memory_info().rss,
        "values": values,
    }


if __name__ == "__main__":
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    os.environ["FLWR_LOG_LEVEL"] = "ERROR"
    match sys.argv[1:]:
        case [address, rounds]:
            print(json.dumps(_serve(address, int(rounds))))
        case [address, data, index]:
            print(json.dumps(_take_part(address, Path(data), int(index))))
