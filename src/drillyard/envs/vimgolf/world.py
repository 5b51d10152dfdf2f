"""The parts of this world, as the jobs see them."""

from functools import partial

from drillyard.core.protocols import Env
from drillyard.core.world import World
from drillyard.envs.vimgolf import challenge
from drillyard.envs.vimgolf.env import GymEnv, MultiTurnEnv, SingleTurnEnv, audit
from drillyard.envs.vimgolf.formats import load
from drillyard.envs.vimgolf.rewards import Options
from drillyard.generate.vimgolf import GENERATOR


def _world(name: str, env: type[Env], max_turns: int) -> World:
    return World(
        env=env,
        load=partial(load, name),
        max_turns=max_turns,
        probes=audit,
        columns=challenge.columns,
        settings=Options,
        generator=GENERATOR,
    )


SINGLE_TURN_WORLD = _world(challenge.SINGLE_TURN, SingleTurnEnv, 1)
MULTI_TURN_WORLD = _world(challenge.MULTI_TURN, MultiTurnEnv, 5)
GYM_WORLD = _world(challenge.GYM, GymEnv, 25)
