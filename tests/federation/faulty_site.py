"""flower-client, except that its updates go wrong in a new way each round."""

import numpy as np
from flwr.app import Array

from fl_peft.cli.flower import client
from fl_peft.federation import messages as wire
from fl_peft.federation.learner import Learner
from fl_peft.federation.site import Site

updates, honest_init = [], Site.__init__


def spoil(reply):
    updates.append(reply.content)
    masked = wire.read_array(reply)
    if len(updates) == 1:
        reply.content["arrays"]["array"] = Array(masked[:1])
    elif len(updates) == 2:
        reply.content = updates[0]
    else:
        reply.content["arrays"]["array"] = Array(np.tile(masked, (20, 1)))
        Learner.fit = lambda self, weights, *_, **__: (weights * np.nan, 1.0)
    return reply


def faulty_init(self, *arguments):
    honest_init(self, *arguments)
    honest = self.app

    def app(message, context):
        reply = honest(message, context)
        return spoil(reply) if message.metadata.message_type == wire.TRAIN else reply

    self.app = app


Site.__init__ = faulty_init
client()
