import os
import random
import sys
from collections import deque, namedtuple

import keras
import numpy as np
from tqdm import tqdm

Step = namedtuple("Step", "state reward")
PARAMS = {"hidden": [5, 4], "activation": "elu"}
CHECKPOINT = "saved/agent.keras"

if len(sys.argv) > 9:
    sys.exit("too many arguments")


class Agent:
    def __init__(self, n_states, n_actions, **params):
        self.__dict__.update(params)
        self.memory = deque(maxlen=100)
        self.epsilon = 1.0
        if os.path.isfile(CHECKPOINT):
            self.model = keras.models.load_model(CHECKPOINT)
        else:
            self.model = self._network(n_states, n_actions)
        self.target = keras.models.clone_model(self.model)

    def _network(self, n_states, n_actions):
        net = keras.Sequential([keras.layers.InputLayer((n_states,))])
        [net.add(keras.layers.Dense(n, self.activation)) for n in self.hidden]
        net.add(keras.layers.Dense(n_actions))
        net.compile(keras.optimizers.Adam(1e-3), keras.losses.Huber())
        return net

    def replay(self):
        step = random.choice(self.memory)
        self.model.fit(step.state, np.full((1, 2), step.reward), verbose=0)
        self.epsilon *= 0.99


agent = Agent(4, 2, **PARAMS)
for episode in tqdm(range(1)):
    agent.memory.append(Step(np.random.rand(1, 4), 1.0))
    agent.replay()
