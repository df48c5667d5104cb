"""An attribution as a gRPC message."""

import numpy as np

from kernelmesh.member.attribution import Attribution
from kernelmesh.service.transports.messages import pack_estimate, unpack_estimate
from kernelmesh.v1 import node_pb2 as api


def pack_attribution(attribution: Attribution) -> api.Explanations:
    estimate, inputs, baselines, effects = attribution
    message = api.Explanations(inputs=inputs.flat, baselines=baselines, effects=effects.flat)
    pack_estimate(estimate, message.predictions)
    return message


def unpack_attribution(message: api.Explanations, width: int) -> Attribution:
    return Attribution(
        unpack_estimate(message.predictions),
        np.array(message.inputs).reshape(-1, width),
        np.array(message.baselines),
        np.array(message.effects).reshape(-1, width),
    )
