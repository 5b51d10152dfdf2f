"""The parts of this world, as the jobs see them."""

from functools import partial

from drillyard.core.protocols import Env
from drillyard.core.world import World
from drillyard.worlds.vimgolf import challenge
from drillyard.worlds.vimgolf.env import GymEnv, MultiTurnEnv, SingleTurnEnv, constant_policies, probe
from drillyard.worlds.vimgolf.formats import load
from drillyard.worlds.vimgolf.generator import GENERATOR
from drillyard.worlds.vimgolf.rewards import GolfOptions


def _world(name: str, env: type[Env], max_turns: int) -> World:
    return World(
        env=env,
        load=partial(load, name),
        max_turns=max_turns,
        portable=True,
        probes=probe,
        constant_policies=constant_policies,
        columns=challenge.columns,
        settings=GolfOptions,
        generator=GENERATOR,
    )


SINGLE_TURN_WORLD = _world(challenge.SINGLE_TURN, SingleTurnEnv, 1)
MULTI_TURN_WORLD = _world(challenge.MULTI_TURN, MultiTurnEnv, 5)
GYM_WORLD = _world(challenge.GYM, GymEnv, 25)
