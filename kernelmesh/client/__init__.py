"""Send samples to a node and ask it for predictions, from Python."""

from kernelmesh.client.asynchronous import AsyncClient
from kernelmesh.client.blocking import Client
from kernelmesh.client.session import Progress, Receipt
from kernelmesh.explanations import Explanation, Explanations
from kernelmesh.predictions import Prediction, Predictions
from kernelmesh.samples import RejectedError
from kernelmesh.service.transports.calls import UnreachableError

__all__ = [
    "AsyncClient",
    "Client",
    "Explanation",
    "Explanations",
    "Prediction",
    "Predictions",
    "Progress",
    "Receipt",
    "RejectedError",
    "UnreachableError",
]
